//! What a sharded controller needs of its views: that they keep to its shards, and that they show
//! the writes of a shard's last holder.

mod filter;
mod present;

pub(crate) use self::filter::ShardFilter;
