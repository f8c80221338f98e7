//! Errors as text that is safe to show.

use kube::{Error, client::AuthError};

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

/// What to say in place of one of kube's errors and its sources.
fn safe_text<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a str> {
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
            assert!(explain(&error).starts_with("the ") && !explain(&error).contains("s3cr3t"));
        }
    }
}
