//! The certificates in the shared Secret, and when each is renewed. Nothing here does I/O.

use std::{collections::BTreeMap, time::SystemTime};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::error::Error;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const CERTIFICATE_LIFE: i64 = 90 * DAY;
const CERTIFICATE_RENEWAL: i64 = 60 * DAY;
const AUTHORITY_LIFE: i64 = 3650 * DAY;
const AUTHORITY_RENEWAL: i64 = 3000 * DAY;

/// The Secret's data. Replicas of different releases share it, so its keys never change.
pub(super) type Data = BTreeMap<String, String>;

#[allow(
    deprecated,
    reason = "kube's client uses ring, and one cryptography library is enough"
)]
pub(super) fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Issues a certificate if the stored one is due or lacks one of `names`, and likewise an authority.
pub(super) fn renew_certificate(
    data: &mut Data,
    names: &[String],
    now: Timestamp,
) -> Result<(), Error> {
    let expires_first = is_due(data, "ca-issued", AUTHORITY_LIFE - CERTIFICATE_LIFE, now);
    if !has_authority(data) || expires_first {
        renew_authority(data, now)?;
        data.remove("tls-issued");
    }
    let is_current = data.contains_key("tls.key")
        && data.contains_key("tls.crt")
        && !is_due(data, "tls-issued", CERTIFICATE_RENEWAL, now);
    let mut all_names = names.to_vec();
    if is_current {
        let stored_names = words(data, "tls-names");
        if names.iter().all(|name| stored_names.contains(name)) {
            return Ok(());
        }
        // Names are only added, or replicas with different flags would undo each other in a rollout.
        all_names.extend(stored_names);
    }
    all_names.sort();
    all_names.dedup();
    issue_certificate(data, &all_names, now)?;
    // After the certificate, so that clients have until the next one to pick up the new authority.
    if is_due(data, "ca-issued", AUTHORITY_RENEWAL, now) {
        renew_authority(data, now)?;
    }
    Ok(())
}

fn has_authority(data: &Data) -> bool {
    let has_key = data
        .get("ca.key")
        .is_some_and(|key| KeyPair::from_pem(key).is_ok());
    has_key && data.contains_key("ca.crt")
}

/// `data` has to hold an authority.
fn issue_certificate(data: &mut Data, names: &[String], now: Timestamp) -> Result<(), Error> {
    let mut params = valid_for(
        CertificateParams::new(names)?,
        "watchkeeper",
        CERTIFICATE_LIFE,
        now,
    );
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let issuer = Issuer::new(authority(now), KeyPair::from_pem(&data["ca.key"])?);
    data.insert("tls.crt".into(), params.signed_by(&key, &issuer)?.pem());
    data.insert("tls.key".into(), key.serialize_pem());
    data.insert("tls-names".into(), names.join(" "));
    data.insert("tls-issued".into(), now.to_string());
    Ok(())
}

/// The bundle keeps the authority before it, which has signed the certificate that is in use.
fn renew_authority(data: &mut Data, now: Timestamp) -> Result<(), Error> {
    let key = KeyPair::generate()?;
    let mut bundle = authority(now).self_signed(&key)?.pem();
    if let Some(stored) = data.get("ca.crt")
        && let Some(previous) = stored.split_inclusive("-----END CERTIFICATE-----\n").next()
    {
        bundle.push_str(previous);
    }
    data.insert("ca.crt".into(), bundle);
    data.insert("ca.key".into(), key.serialize_pem());
    data.insert("ca-issued".into(), now.to_string());
    Ok(())
}

fn authority(now: Timestamp) -> CertificateParams {
    let mut params = valid_for(
        CertificateParams::default(),
        "watchkeeper authority",
        AUTHORITY_LIFE,
        now,
    );
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn valid_for(
    mut params: CertificateParams,
    name: &str,
    seconds: i64,
    now: Timestamp,
) -> CertificateParams {
    let at = |offset| SystemTime::from(now + SignedDuration::from_secs(offset)).into();
    // A client's clock may be behind.
    params.not_before = at(-HOUR);
    params.not_after = at(seconds);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Whether the time under `stamp` is this long ago, or missing.
pub(super) fn is_due(data: &Data, stamp: &str, seconds: i64, now: Timestamp) -> bool {
    let issued = data
        .get(stamp)
        .and_then(|text| text.parse::<Timestamp>().ok());
    issued.is_none_or(|issued| now.duration_since(issued).as_secs() >= seconds)
}

pub(super) fn words(data: &Data, key: &str) -> Vec<String> {
    let text = data.get(key).map_or("", String::as_str);
    text.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path, sync::Arc, time::Duration};

    use k8s_openapi::api::core::v1::Secret;
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;

    fn is_trusted(certificate: &str, bundle: &str, now: Timestamp) -> bool {
        let mut roots = RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::new(provider()));
        let leaf = CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap();
        let time = Duration::from_secs(now.as_second() as u64);
        verifier
            .build()
            .unwrap()
            .verify_server_cert(
                &leaf,
                &[],
                &"a.svc".try_into().unwrap(),
                &[],
                UnixTime::since_unix_epoch(time),
            )
            .is_ok()
    }

    #[test]
    fn a_client_whose_bundle_is_ten_days_old_trusts_the_certificate_for_twenty_years() {
        let mut data = Data::new();
        let mut now = Timestamp::now();
        let names = ["a.svc".to_owned()];
        renew_certificate(&mut data, &names, now).unwrap();
        let first = data.clone();
        for _ in 0..730 {
            let bundle = data["ca.crt"].clone();
            now += SignedDuration::from_secs(10 * DAY);
            renew_certificate(&mut data, &names, now).unwrap();
            assert!(is_trusted(&data["tls.crt"], &bundle, now), "at {now}");
        }
        assert!(!is_trusted(&data["tls.crt"], &first["ca.crt"], now));
    }

    /// The data of each Secret with a certificate that a release has left in a cluster.
    fn released_secrets() -> Vec<Data> {
        let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases");
        let mut secrets = Vec::new();
        for release in fs::read_dir(releases).unwrap() {
            let release = release.unwrap().path();
            if !release.is_dir() {
                continue;
            }
            let json = fs::read(release.join("stored.json")).unwrap();
            for stored in serde_json::from_slice::<Vec<serde_json::Value>>(&json).unwrap() {
                if stored["object"]["data"]["tls-issued"].is_string() {
                    let secret: Secret = serde_json::from_value(stored["object"].clone()).unwrap();
                    let parts = secret.data.unwrap().into_iter();
                    secrets.push(
                        parts
                            .map(|(name, bytes)| (name, String::from_utf8(bytes.0).unwrap()))
                            .collect(),
                    );
                }
            }
        }
        secrets
    }

    #[test]
    fn the_certificate_of_a_release_is_left_as_it_is() {
        let secrets = released_secrets();
        assert!(!secrets.is_empty());
        for stored in secrets {
            let issued: Timestamp = stored["tls-issued"].parse().unwrap();
            let names = words(&stored, "tls-names");
            let mut data = stored.clone();
            renew_certificate(&mut data, &names, issued + SignedDuration::from_secs(DAY)).unwrap();
            assert!(data == stored, "it was renewed");
        }
    }
}
