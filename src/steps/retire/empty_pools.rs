//! When a deleted pool can be believed to have no instance left.

use std::collections::BTreeMap;

use super::SCANS_TO_BELIEVE;

/// By a pool's UID, the scan of EC2 from which on it has had no machine.
#[derive(Default)]
pub struct EmptyPools(BTreeMap<String, u64>);

impl EmptyPools {
    /// Takes in which deleted pools are empty after so many scans. Any other starts anew.
    pub fn note(&mut self, uids: &[&String], scans: u64) {
        let since = |uid: &&String| ((*uid).clone(), self.0.get(*uid).copied().unwrap_or(scans));
        self.0 = uids.iter().map(since).collect();
    }

    pub fn is_believed(&self, uid: &str, scans: u64) -> bool {
        self.0.get(uid).is_some_and(|since| scans + 1 >= since + SCANS_TO_BELIEVE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pool_takes_four_empty_scans_in_a_row() {
        let (steady, relapsed) = ("steady".to_owned(), "relapsed".to_owned());
        let mut pools = EmptyPools::default();
        for scan in 1..=7 {
            let empty = if scan == 3 { vec![&steady] } else { vec![&steady, &relapsed] };
            // A look that has not scanned counts for nothing.
            for _ in 0..5 {
                pools.note(&empty, scan);
            }
            let believed = [&steady, &relapsed].map(|uid| pools.is_believed(uid, scan));
            assert_eq!(believed, [scan >= 4, scan >= 7], "scan {scan}");
        }
    }
}
