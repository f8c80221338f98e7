//! Errors as text that is safe to show.

use kube::{Error, client::AuthError, core::Status};

/// What the server said, or else the innermost cause of an error: the layers around that only name
/// the libraries that it passed.
///
/// Use it for logs and statuses. Some of kube's own messages quote a credential plugin's output or a
/// proxy's password, and this leaves both out.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut cause = error;
    loop {
        if let Some(text) = safe_text(cause) {
            return text.into();
        }
        match cause.source() {
            Some(source) => cause = source,
            None => return cause.to_string(),
        }
    }
}

/// An error with all of its sources, each said once, and as safe to show as [`explain`] is.
pub(crate) fn explain_chain<'a>(
    chain: impl IntoIterator<Item = &'a (dyn std::error::Error + 'static)>,
) -> String {
    let chain = Vec::from_iter(chain);
    let innermost = chain
        .first()
        .map(|error| explain(*error))
        .unwrap_or_default();
    let mut text = String::new();
    // From the inside out, as many errors quote their source, which may not be safe to show.
    let mut quoted = String::new();
    for error in chain.into_iter().rev() {
        let own = error.to_string();
        text = match safe_text(error) {
            Some(safe) => safe.into(),
            None if quoted.is_empty() => own.clone(),
            None if own.contains(&quoted) => own.replace(&quoted, &text),
            None if own.contains(&innermost) => own.clone(),
            None => format!("{own}: {text}"),
        };
        // Behind `#[error(transparent)]`, a status is met without the error that prints all of it.
        quoted = match error.downcast_ref::<Box<Status>>() {
            Some(status) => Error::Api(status.clone()).to_string(),
            None => own,
        };
    }
    text
}

/// What to say in place of one of kube's errors and its sources.
fn safe_text<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a str> {
    if let Some(status) = error.downcast_ref::<Box<Status>>() {
        return Some(&status.message);
    }
    if let Some(error) = error.downcast_ref::<Error>() {
        return match error {
            Error::Api(status) => Some(&status.message),
            Error::ProxyProtocolUnsupported { .. } | Error::ProxyProtocolDisabled { .. } => {
                Some("the proxy's protocol is not supported")
            }
            _ => None,
        };
    }
    match error.downcast_ref::<AuthError>()? {
        AuthError::AuthExecRun { .. } => Some("the credential plugin failed"),
        AuthError::AuthExecParse(_) => Some("the credential plugin's output does not parse"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::process::{ExitStatus, Output};

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("cannot deploy: {0}")]
    struct Quoting(#[source] Error);

    #[derive(Debug, thiserror::Error)]
    #[error("the site is down")]
    struct Silent(#[source] Quoting);

    fn chain_of(error: &(dyn std::error::Error + 'static)) -> String {
        explain_chain(std::iter::successors(Some(error), |&error| error.source()))
    }

    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(Error);

    #[derive(Debug, thiserror::Error)]
    #[error("cannot write: {}", explain(.0))]
    struct Explaining(#[source] Box<Error>);

    #[test]
    fn a_chain_says_each_cause_once() {
        let refusal = || Error::Api(Status::failure("it is full", "Forbidden").boxed());
        assert_eq!(chain_of(&Transparent(refusal())), "it is full");
        assert_eq!(
            chain_of(&Explaining(refusal().into())),
            "cannot write: it is full"
        );
        let unreachable = Error::Service("it is down".into());
        assert_eq!(
            chain_of(&Explaining(unreachable.into())),
            "cannot write: it is down"
        );
        let error = Silent(Quoting(refusal()));
        assert_eq!(
            chain_of(&error),
            "the site is down: cannot deploy: it is full"
        );
    }

    #[test]
    fn credentials_are_left_out_at_any_depth() {
        let failed_plugin = || {
            let status = ExitStatus::default();
            let out = Output {
                status,
                stdout: b"s3cr3t".into(),
                stderr: Vec::new(),
            };
            AuthError::AuthExecRun {
                cmd: "plugin".into(),
                out: out.into(),
            }
        };
        let proxy_url = http::Uri::from_static("ftp://user:s3cr3t@127.0.0.1:1").into();
        for error in [
            Error::Auth(failed_plugin()),
            // A token that is refreshed for a request fails in the middle of the client's stack.
            Error::Service(failed_plugin().into()),
            Error::ProxyProtocolUnsupported { proxy_url },
        ] {
            assert!(error.to_string().contains("s3cr3t"), "{error}");
            let quoting = Quoting(error);
            assert!(chain_of(&quoting).starts_with("cannot deploy: "));
            assert!(!chain_of(&quoting).contains("s3cr3t"));
            let Quoting(error) = quoting;
            assert!(explain(&error).starts_with("the ") && !explain(&error).contains("s3cr3t"));
        }
    }
}
