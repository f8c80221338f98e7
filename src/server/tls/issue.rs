//! What the shared Secret holds, and when each part is renewed. Nothing here does I/O.

use std::{collections::BTreeMap, time::SystemTime};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::provider;
use crate::BoxError;

const DAY: i64 = 24 * 3600;
const CERTIFICATE_LIFE: i64 = 90 * DAY;
const CERTIFICATE_RENEWAL: i64 = 60 * DAY;
const AUTHORITY_LIFE: i64 = 3650 * DAY;
const AUTHORITY_RENEWAL: i64 = 3000 * DAY;
/// The API server quotes a webhook's URL to the user when a call fails, so a token does not last.
const TOKEN_RENEWAL: i64 = 300;

pub(super) type Data = BTreeMap<String, String>;

fn is_due(data: &Data, stamp: &str, seconds: i64, now: Timestamp) -> bool {
    let issued = data
        .get(stamp)
        .and_then(|text| text.parse::<Timestamp>().ok());
    issued.is_none_or(|issued| now.duration_since(issued).as_secs() >= seconds)
}

pub(super) fn tokens(data: &Data) -> Vec<String> {
    data.get("tokens")
        .into_iter()
        .flat_map(|tokens| tokens.split_whitespace())
        .map(String::from)
        .collect()
}

/// The next token is shared a whole period before it is used, so every replica knows it by then.
pub(super) fn renew_tokens(
    data: &mut Data,
    registered: Option<&str>,
    now: Timestamp,
) -> Result<(), BoxError> {
    let mut tokens = tokens(data);
    if tokens.len() == 3
        && (registered != Some(&tokens[1]) || !is_due(data, "tokens-issued", TOKEN_RENEWAL, now))
    {
        return Ok(());
    }
    tokens = if tokens.len() == 3 {
        tokens.split_off(1)
    } else {
        Vec::new()
    };
    while tokens.len() < 3 {
        let mut random = [0; 16];
        provider()
            .secure_random
            .fill(&mut random)
            .map_err(|_| "the system gives no random numbers")?;
        tokens.push(format!("{:032x}", u128::from_le_bytes(random)));
    }
    data.extend([
        ("tokens".into(), tokens.join(" ")),
        ("tokens-issued".into(), now.to_string()),
    ]);
    Ok(())
}

pub(super) fn renew_certificate(
    data: &mut Data,
    names: &[String],
    now: Timestamp,
) -> Result<(), BoxError> {
    let has_authority = |data: &Data| {
        data.contains_key("ca.crt")
            && data
                .get("ca.key")
                .is_some_and(|key| KeyPair::from_pem(key).is_ok())
    };
    if !has_authority(data) || is_due(data, "ca-issued", AUTHORITY_LIFE - CERTIFICATE_LIFE, now) {
        renew_authority(data, now)?;
        data.remove("tls-issued");
    }
    // Names are only added, or replicas with different flags would undo each other during a rollout.
    let mut known: Vec<String> = data
        .get("tls-names")
        .into_iter()
        .flat_map(|names| names.split_whitespace())
        .map(String::from)
        .collect();
    if is_due(data, "tls-issued", CERTIFICATE_RENEWAL, now)
        || !data.contains_key("tls.key")
        || !data.contains_key("tls.crt")
    {
        known.clear();
    } else if names.iter().all(|name| known.contains(name)) {
        return Ok(());
    }
    known.extend(names.iter().cloned());
    known.sort();
    known.dedup();
    let mut params = valid_for(
        CertificateParams::new(known.clone())?,
        "watchkeeper",
        CERTIFICATE_LIFE,
        now,
    );
    (
        params.extended_key_usages,
        params.use_authority_key_identifier_extension,
    ) = (vec![ExtendedKeyUsagePurpose::ServerAuth], true);
    let (key, issuer) = (
        KeyPair::generate()?,
        Issuer::new(authority(now), KeyPair::from_pem(&data["ca.key"])?),
    );
    let parts = [
        params.signed_by(&key, &issuer)?.pem(),
        key.serialize_pem(),
        known.join(" "),
        now.to_string(),
    ];
    data.extend(
        ["tls.crt", "tls.key", "tls-names", "tls-issued"]
            .map(String::from)
            .into_iter()
            .zip(parts),
    );
    // After the certificate, so that clients have until the next one to pick up the new authority.
    if is_due(data, "ca-issued", AUTHORITY_RENEWAL, now) {
        renew_authority(data, now)?;
    }
    Ok(())
}

fn renew_authority(data: &mut Data, now: Timestamp) -> Result<(), BoxError> {
    let key = KeyPair::generate()?;
    let previous = data
        .get("ca.crt")
        .and_then(|bundle| bundle.split_inclusive("-----END CERTIFICATE-----\n").next());
    let parts = [
        authority(now).self_signed(&key)?.pem() + previous.unwrap_or_default(),
        key.serialize_pem(),
        now.to_string(),
    ];
    data.extend(
        ["ca.crt", "ca.key", "ca-issued"]
            .map(String::from)
            .into_iter()
            .zip(parts),
    );
    Ok(())
}

fn authority(now: Timestamp) -> CertificateParams {
    let mut params = valid_for(
        CertificateParams::default(),
        "watchkeeper authority",
        AUTHORITY_LIFE,
        now,
    );
    (params.is_ca, params.key_usages) = (
        IsCa::Ca(BasicConstraints::Constrained(0)),
        vec![KeyUsagePurpose::KeyCertSign],
    );
    params
}

fn valid_for(
    mut params: CertificateParams,
    name: &str,
    seconds: i64,
    now: Timestamp,
) -> CertificateParams {
    let at = |offset| SystemTime::from(now + SignedDuration::from_secs(offset)).into();
    (params.not_before, params.not_after) = (at(-3600), at(seconds));
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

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
        let (leaf, time) = (
            CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap(),
            Duration::from_secs(now.as_second() as u64),
        );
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
        let (mut data, mut now, names) = (Data::new(), Timestamp::now(), ["a.svc".to_owned()]);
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

    #[test]
    fn tokens_move_on_only_when_due_and_registered() {
        let (mut data, now) = (Data::new(), Timestamp::now());
        renew_tokens(&mut data, None, now).unwrap();
        let (first, later) = (
            tokens(&data),
            now + SignedDuration::from_secs(TOKEN_RENEWAL),
        );
        renew_tokens(&mut data, Some(&first[1]), now).unwrap();
        renew_tokens(&mut data, None, later).unwrap();
        assert_eq!(tokens(&data), first);
        renew_tokens(&mut data, Some(&first[1]), later).unwrap();
        assert_eq!(tokens(&data)[..2], first[1..]);
    }
}
