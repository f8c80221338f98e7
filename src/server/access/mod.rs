//! Who a caller is and what they may read, as their own cluster says. Any doubt is a refusal.

mod rate_limit;
mod recent;
mod reviewer;

pub(crate) use self::reviewer::{Action, Caller, Objects, Refusal, Reviewer};
