//! The schema, its grants and its backups, and the servers that it lives on.

mod backups;
mod creating;
mod grants;
pub(crate) mod roles;
mod schema;
mod setups;
mod upgrades;
