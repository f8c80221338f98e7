//! Whether a server is known to count quota as we do.

use crate::{
    connection::{Connection, Health},
    quota::evaluators::{NEWEST_MINOR, count_alike},
};

/// Why a server's own controller may count differently from the built-in evaluators. While there is
/// a doubt, Replenish corrects only counts of objects unless its [`Zone`](crate::quota::Zone) opts in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Doubt {
    /// The server has not answered yet.
    #[error("the server has not answered yet")]
    NoAnswer,
    /// It answers, and not with a version of Kubernetes 1.
    #[error("the server does not tell its version")]
    UnknownVersion,
    /// It is of this minor version, which came after this release.
    #[error("Kubernetes 1.{0} is newer than 1.{NEWEST_MINOR}, the newest that this release knows")]
    NewerKubernetes(u32),
    /// It emulates this minor version. Some of its counting is then that one's, and some its own.
    #[error("the server emulates Kubernetes 1.{0}, which counts quota differently")]
    EmulatedVersion(u32),
}

impl Doubt {
    /// `None` for a server whose way of counting is known.
    pub fn about(connection: &Connection) -> Option<Self> {
        let Some(minor) = connection.minor_version() else {
            let has_answered = connection.health() == Health::Up;
            return Some(if has_answered {
                Self::UnknownVersion
            } else {
                Self::NoAnswer
            });
        };
        Self::about_version(minor, connection.emulated_minor_version())
    }

    fn about_version(minor: u32, emulated: Option<u32>) -> Option<Self> {
        if minor > NEWEST_MINOR {
            return Some(Self::NewerKubernetes(minor));
        }
        match emulated {
            Some(emulated) if !count_alike(minor, emulated) => {
                Some(Self::EmulatedVersion(emulated))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_after_the_newest_is_in_doubt() {
        assert_eq!(Doubt::about_version(NEWEST_MINOR, None), None);
        let next = NEWEST_MINOR + 1;
        assert_eq!(
            Doubt::about_version(next, Some(NEWEST_MINOR)),
            Some(Doubt::NewerKubernetes(next))
        );
    }

    #[test]
    fn an_emulated_version_is_in_doubt_where_the_two_count_differently() {
        assert_eq!(Doubt::about_version(34, Some(33)), None);
        assert_eq!(
            Doubt::about_version(36, Some(35)),
            Some(Doubt::EmulatedVersion(35))
        );
    }
}
