//! Installing and upgrading the schema.

use std::borrow::Cow;
use std::sync::Arc;

use tokio_postgres::types::Type;

use super::pool::Access;
use super::{Store, column};
use crate::base::code::Code;
use crate::base::error::{Error, Result};

const DEFAULT_NAME: &str = "respool";

/// That of the last migration in `sql/steps.sql`.
const VERSION: i32 = 2;

/// The migrations and the functions.
pub(crate) const STEPS: &str = include_str!(concat!(env!("OUT_DIR"), "/steps.sql"));

/// The name of the schema. All SQL is written for `respool`, and adapted to any other.
#[derive(Debug, Clone)]
pub(crate) struct Schema(Arc<str>);

impl Default for Schema {
    fn default() -> Self {
        Self(DEFAULT_NAME.into())
    }
}

impl Schema {
    pub(crate) fn named(name: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        if (1..=63).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with("pg_")
        {
            return Ok(Self(name.into()));
        }
        Err(Error::new(
            Code::InvalidName,
            format!("{name:?} cannot be the name of the schema"),
            "Use up to 63 lower-case ASCII letters, digits and underscores, not beginning with pg_.",
        ))
    }

    pub(crate) fn qualify<'a>(&self, sql: &'a str) -> Cow<'a, str> {
        match &*self.0 {
            DEFAULT_NAME => Cow::Borrowed(sql),
            name => Cow::Owned(sql.replace("respool.", &format!("\"{name}\"."))),
        }
    }

    /// One statement that installs the schema and, with `upgrade`, brings an older one up to date.
    /// It begins and ends no transaction, so it can be part of somebody else's.
    pub(crate) fn script(&self, upgrade: bool) -> String {
        self.as_owner_up_to(if upgrade { VERSION } else { 0 }, STEPS)
    }

    /// Runs `steps` under the schema's lock and as its owner, unless it is newer than `version`.
    fn as_owner_up_to(&self, version: i32, steps: &str) -> String {
        let frame = include_str!("../../sql/install.sql").replace("{name}", &self.0);
        let frame = frame.replace("{version}", &version.to_string()).replace("{steps}", steps);
        self.qualify(&frame).into_owned()
    }
}

/// Why this version cannot use a database's schema.
#[derive(Debug, Clone, Copy)]
pub(crate) enum SchemaTrouble {
    Missing,
    Old,
    New,
}

fn mismatch((version, oldest_client): (i32, i32)) -> Option<SchemaTrouble> {
    if version < VERSION {
        return Some(SchemaTrouble::Old);
    }
    (oldest_client > VERSION).then_some(SchemaTrouble::New)
}

impl Store {
    /// The schema's version and the oldest client that it serves, if it is installed.
    async fn installed(&self) -> Result<Option<(i32, i32)>> {
        let exists = "SELECT EXISTS (SELECT FROM pg_catalog.pg_tables \
                      WHERE schemaname = $1 AND tablename = 'migrations')";
        let rows = self.query(exists, &[(&&*self.schema.0, Type::TEXT)], Access::Reads).await?;
        if !column::<bool>(rows.first(), 0)? {
            return Ok(None);
        }
        let versions = "SELECT max(version), max(oldest_client) FROM respool.migrations";
        let rows = self.query(versions, &[], Access::Reads).await?;
        Ok(column::<Option<i32>>(rows.first(), 0)?.zip(column(rows.first(), 1)?))
    }

    /// What keeps this client from using the schema, if anything does.
    pub(crate) async fn schema_trouble(&self) -> Result<Option<SchemaTrouble>> {
        Ok(self.installed().await?.map_or(Some(SchemaTrouble::Missing), mismatch))
    }

    /// The schema's version, if it is installed. Fails if it does not serve this client.
    pub(crate) async fn check_schema(&self) -> Result<Option<u32>> {
        let Some((version, oldest_client)) = self.installed().await? else { return Ok(None) };
        let next_step = match mismatch((version, oldest_client)) {
            None => return Ok(Some(version.unsigned_abs())),
            Some(SchemaTrouble::Old) => "Migrate the schema.",
            Some(_) => "Upgrade respool in this program.",
        };
        let cause = format!(
            "the schema has version {version} and serves clients from version {oldest_client} on; \
             this client has version {VERSION}"
        );
        Err(Error::new(Code::SchemaMismatch, cause, next_step))
    }

    pub(crate) async fn install_if_missing(&self) -> Result<()> {
        if self.check_schema().await?.is_none() {
            self.run_alone(&self.schema.script(false)).await?;
        }
        Ok(())
    }

    /// Tells `report` how many bytes of messages it has moved, and of how many.
    pub(crate) async fn migrate(&self, report: impl Fn(u64, u64)) -> Result<()> {
        if self.installed().await?.is_some_and(|(version, _)| version == 1) {
            self.move_segments(report).await?;
        }
        self.run_alone(&self.schema.script(true)).await
    }

    /// Moves format 1's segments ahead of the migration, each in a transaction of its own. So it
    /// needs room for only one more, and an interruption loses no more than one's work.
    async fn move_segments(&self, report: impl Fn(u64, u64)) -> Result<()> {
        let prepare = include_str!("../../sql/migrations/0002/prepare.sql");
        let prepare = format!("EXECUTE $migration$\n{prepare}$migration$;");
        self.run_alone(&self.schema.as_owner_up_to(1, &prepare)).await?;
        let step = self.schema.as_owner_up_to(1, "PERFORM respool.move_segment();");
        let (segments, total) = self.segments().await?;
        for _ in 0..segments {
            report(total.saturating_sub(self.segments().await?.1), total);
            self.run_alone(&step).await?;
        }
        report(total, total);
        Ok(())
    }

    /// How many are left, and their bytes. It asks the catalog, as another process may be ahead.
    async fn segments(&self) -> Result<(u64, u64)> {
        let query = "SELECT count(*), coalesce(sum(pg_total_relation_size(c.oid)), 0)::bigint \
                     FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                     WHERE nspname = $1 AND relkind = 'r' AND relname ~ '^segment_[0-9]+$'";
        let rows = self.query(query, &[(&&*self.schema.0, Type::TEXT)], Access::Reads).await?;
        let number = |n| column(rows.first(), n).map(i64::unsigned_abs);
        Ok((number(0)?, number(1)?))
    }

    /// One transaction with no time limit, in one message, so a client that freezes holds no lock.
    async fn run_alone(&self, script: &str) -> Result<()> {
        let script = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SELECT set_config(name, '0', true) FROM pg_settings
             WHERE name IN ('statement_timeout', 'transaction_timeout');
             {script}COMMIT;"
        );
        self.pool.run_script(&script).await
    }
}
