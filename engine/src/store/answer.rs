//! What a failed request says.

use object_store::Error;

/// The store's HTTP status, if it answered. object_store has it only in its message.
pub(super) fn status(error: &Error) -> Option<u16> {
    error.to_string().split_once("status code: ")?.1.get(..3)?.parse().ok()
}

/// Whether it is certain that the request changed nothing.
pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(
        error,
        Error::NotFound { .. }
            | Error::AlreadyExists { .. }
            | Error::PermissionDenied { .. }
            | Error::Unauthenticated { .. }
    ) || status(error).is_some_and(|status| status < 500)
}

/// A URL without its query, which may be a signature, and without a password.
fn bare_url(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    let rest = rest.split('?').next().unwrap_or_default();
    let host_ends = rest.find('/').unwrap_or(rest.len());
    format!("{scheme}://{}", &rest[rest[..host_ends].rfind('@').map_or(0, |at| at + 1)..])
}

pub(crate) fn without_secrets(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |error| error.source()).last();
    let mut said = match cause.map(ToString::to_string).filter(|cause| !error.to_string().contains(cause)) {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    };
    // A key that was put in the place of a file's name is quoted back.
    for (name, value) in super::variables() {
        let is_secret =
            value.contains("private_key") || ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word));
        if is_secret && value.len() >= 16 {
            said = said.replace(&value, &format!("(the value of {name})"));
        }
    }
    // An XML answer repeats the request's headers, a session's token among them, and a JSON parser what it has read.
    let quoting = ["<?xml", "<Error>", "string \""].iter().filter_map(|mark| said.find(mark)).min();
    let (said, quoted) = said.split_at(quoting.unwrap_or(said.len()));
    let code = quoted.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
    Vec::from_iter(said.split(' ').map(bare_url)).join(" ") + code
}
