//! Finds the secrets in what the program of a `run` step is given, so that its output can be
//! masked.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use url::form_urlencoded;

use super::files;

/// A key, a variable or a flag with one of these in its name holds a secret.
const SECRET_WORDS: [&str; 4] = ["token", "password", "secret", "key"];
/// A name with one of these endings only says where a secret is, and holds none.
const PLACES: [&str; 4] = ["file", "dir", "path", "url"];

/// The secrets in a kubeconfig's `user`, with those in its plugin's variables and flags.
pub(super) fn of_user(user: &Value) -> Vec<String> {
    let text = |key: &str| user.get(key).and_then(Value::as_str);
    let plain = ["token", "password", "client-key-data"].into_iter().filter_map(text);
    let mut found: Vec<_> = plain.map(str::to_owned).collect();
    let key = text("client-key-data").and_then(|data| STANDARD.decode(data).ok());
    found.extend(key.and_then(|pem| String::from_utf8(pem).ok()));
    found.extend(text("username").zip(text("password")).map(|(name, word)| basic(name, word)));

    let list = |place| user.pointer(place).and_then(Value::as_array).into_iter().flatten();
    let settings = user.pointer("/auth-provider/config").and_then(Value::as_object);
    let settings = settings.into_iter().flatten();
    let settings = settings.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
    let variables = list("/exec/env")
        .filter_map(|entry| entry.get("name")?.as_str().zip(entry.get("value")?.as_str()));
    let words = || list("/exec/args").filter_map(Value::as_str);
    let flags = words()
        .zip(words().skip(1).chain([""]))
        .filter(|(word, _)| word.starts_with('-'))
        .map(|(flag, next)| flag.split_once('=').unwrap_or((flag, next)))
        .filter(|(_, value)| !value.starts_with("--"));
    let named = settings.chain(variables).chain(flags).filter(|(name, _)| names_a_secret(name));
    found.extend(named.map(|(_, value)| value.to_owned()));
    found
}

/// What the files that a kubeconfig's `user` names hold at this moment.
pub(super) fn in_files_of(user: &Value) -> impl Iterator<Item = String> {
    let paths = ["tokenFile", "client-key"].into_iter().filter_map(|key| user.get(key)?.as_str());
    paths.filter_map(|path| files::read_credential(path.as_ref()).ok())
}

/// The password in a proxy's URL, as it is written, as it is meant, and as it is sent.
pub(super) fn of_proxy(url: &str) -> Vec<String> {
    // Clients take a proxy with no scheme too, which `Url` would misread.
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let Some((login, _)) = rest.rsplit_once('@') else { return Vec::new() };
    // A name that stands alone is a token.
    let Some((name, password)) = login.split_once(':') else { return vec![login.to_owned()] };
    let meant = unescape(password);
    vec![password.to_owned(), basic(&unescape(name), &meant), meant]
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        && !PLACES.iter().any(|end| name.ends_with(end))
}

/// A name and a password, as HTTP's basic authentication sends them.
fn basic(name: &str, password: &str) -> String {
    STANDARD.encode(format!("{name}:{password}"))
}

fn unescape(text: &str) -> String {
    // The parser is one for forms, where these three have a meaning.
    let text = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(text.as_bytes()).map(|(plain, _)| plain).collect()
}
