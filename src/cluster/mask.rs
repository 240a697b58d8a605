//! Cuts a program's output into lines, with `***` in place of the secrets that it was given.
//!
//! It looks for every stretch of a secret and not only for the whole, since programs wrap, shorten
//! and escape what they print. Nothing is cut or quoted before it has passed through here.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use url::form_urlencoded::byte_serialize;

/// Any this many bytes in a row of a secret are hidden. A shorter secret is hidden where it is
/// whole.
const STRETCH: usize = 12;
/// The longest line, in bytes. A longer one comes in pieces.
const LONGEST_LINE: usize = 4096;
/// The prefix of every EKS token. A kubeconfig's plugin can make one that lastout has never seen.
const EKS_TOKEN: &[u8] = b"k8s-aws-v1.";
const SIEVE_BITS: u32 = 20;

/// A filter on a program's output, which hides secrets and hands on whole lines.
pub(super) struct Mask {
    /// Every stretch of every secret, each packed into a number as `latest` is.
    stretches: BTreeSet<u128>,
    /// Tells by a hash that most bytes end no stretch, which spares a flood the search.
    sieve: Vec<bool>,
    /// The secrets that are shorter than a stretch, each with its length.
    short: BTreeSet<(u128, usize)>,
    /// The last bytes of the output, without line breaks.
    latest: u128,
    is_in_token: bool,
    /// The line so far, and for each byte whether to hide it.
    line: Vec<(u8, bool)>,
}

impl Mask {
    pub fn new() -> Self {
        Self {
            stretches: BTreeSet::new(),
            sieve: vec![false; 1 << SIEVE_BITS],
            short: BTreeSet::new(),
            latest: 0,
            is_in_token: false,
            line: Vec::new(),
        }
    }

    /// Hides a secret from now on: as it is, as a URL spells it, and in base64.
    pub fn hide(&mut self, secret: &str) {
        let secret = secret.trim().as_bytes();
        self.hide_exactly(secret);
        self.hide_exactly(byte_serialize(secret).collect::<String>().as_bytes());
        // Base64 has three spellings, by where the secret starts within a longer text.
        for rest in (0..3).filter_map(|start| secret.get(start..)) {
            let encoded = STANDARD_NO_PAD.encode(rest);
            if encoded.len() >= STRETCH {
                self.hide_exactly(encoded.as_bytes());
            }
        }
    }

    /// Takes more output, and hands on each line that it completes.
    pub fn feed(&mut self, output: &[u8], on_line: &mut dyn FnMut(String)) {
        for &byte in output {
            match byte {
                b'\n' => {
                    self.is_in_token = false;
                    on_line(self.take(self.line.len()));
                }
                b'\r' => self.line.push((byte, false)),
                _ => self.push(byte),
            }
            // The last bytes stay behind, since they may prove to be the start of a secret.
            if self.line.len() >= LONGEST_LINE + STRETCH {
                on_line(self.take(LONGEST_LINE));
            }
        }
    }

    /// Hands on a last line that has no line break.
    pub fn finish(&mut self, on_line: &mut dyn FnMut(String)) {
        if !self.line.is_empty() {
            on_line(self.take(self.line.len()));
        }
    }

    fn hide_exactly(&mut self, secret: &[u8]) {
        let secret: Vec<_> =
            secret.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
        if (1..STRETCH).contains(&secret.len()) {
            self.short.insert((pack(&secret), secret.len()));
        }
        for stretch in secret.windows(STRETCH).map(pack) {
            self.stretches.insert(stretch);
            if let Some(hole) = self.sieve.get_mut(hash(stretch)) {
                *hole = true;
            }
        }
    }

    fn push(&mut self, byte: u8) {
        self.latest = (self.latest << 8) | u128::from(byte);
        self.is_in_token &= byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        self.line.push((byte, self.is_in_token));
        self.is_in_token |= byte == b'.' && self.last(EKS_TOKEN.len()) == pack(EKS_TOKEN);

        let stretch = self.last(STRETCH);
        let is_stretch =
            self.sieve.get(hash(stretch)) == Some(&true) && self.stretches.contains(&stretch);
        let whole = self.short.iter().filter(|(secret, size)| self.last(*size) == *secret);
        let size =
            if is_stretch { STRETCH } else { whole.map(|(_, size)| *size).max().unwrap_or(0) };
        for (_, is_hidden) in self.line.iter_mut().rev().take(size) {
            *is_hidden = true;
        }
    }

    /// The latest `count` bytes of the output, packed.
    fn last(&self, count: usize) -> u128 {
        self.latest & ((1 << (8 * count)) - 1)
    }

    /// Removes the first `count` bytes of the line, and returns them with each hidden run as `***`.
    fn take(&mut self, count: usize) -> String {
        let (mut text, mut was_hidden) = (Vec::with_capacity(count), false);
        for (byte, is_hidden) in self.line.drain(..count) {
            if !is_hidden {
                text.push(byte);
            } else if !was_hidden {
                text.extend(b"***");
            }
            was_hidden = is_hidden;
        }
        String::from_utf8_lossy(&text).trim_end().to_owned()
    }
}

fn pack(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |packed, byte| (packed << 8) | u128::from(*byte))
}

/// A stretch's place in the sieve. The top bits of a product with a large odd number depend on
/// every byte.
fn hash(stretch: u128) -> usize {
    let mixed = stretch.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    usize::try_from(mixed >> (u128::BITS - SIEVE_BITS)).unwrap_or_default()
}
