//! Errors as text that is safe to show.

use kube::{Error, client::AuthError};

/// What the server said, or else the innermost cause of an error: the layers around that only name
/// the libraries that it passed.
///
/// Use it for logs and statuses. Some of kube's own messages quote a credential plugin's output or a
/// proxy's password, and this leaves both out.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let known =
        causes
            .clone()
            .find_map(|cause| match (cause.downcast_ref(), cause.downcast_ref()) {
                (Some(Error::Api(status)), _) => Some(&*status.message),
                (
                    Some(
                        Error::ProxyProtocolUnsupported { .. }
                        | Error::ProxyProtocolDisabled { .. },
                    ),
                    _,
                ) => Some("the proxy's protocol is not supported"),
                (_, Some(AuthError::AuthExecRun { .. })) => Some("the credential plugin failed"),
                (_, Some(AuthError::AuthExecParse(_))) => {
                    Some("the credential plugin's output does not parse")
                }
                _ => None,
            });
    known
        .map(String::from)
        .or_else(|| causes.last().map(ToString::to_string))
        .unwrap_or_default()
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
