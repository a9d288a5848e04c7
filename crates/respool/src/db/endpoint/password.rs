//! Passwords that are asked for anew with each connection.

use std::error::Error;
use std::sync::Arc;

use futures_util::future::BoxFuture;

/// The login that a [password callback](crate::ClientBuilder::password) is asked about.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Login {
    /// As the URL names it.
    pub host: String,
    /// That host's port.
    pub port: u16,
    /// The role.
    pub user: String,
    /// The database's name.
    pub database: String,
}

pub(crate) type PasswordSource = Arc<
    dyn Fn(Login) -> BoxFuture<'static, Result<String, Box<dyn Error + Send + Sync>>> + Send + Sync,
>;
