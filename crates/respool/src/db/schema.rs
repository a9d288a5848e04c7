//! Installing and upgrading the schema.

use std::borrow::Cow;
use std::sync::Arc;

use tokio_postgres::types::Type;

use super::{Store, column};
use crate::base::code::Code;
use crate::base::error::{Error, Result};

const DEFAULT_NAME: &str = "respool";

struct Migration {
    /// The lowest [`VERSION`] of a client that the schema still serves afterwards.
    oldest_client: i32,
    sql: &'static str,
}

/// Migration N is at index N - 1.
const MIGRATIONS: &[Migration] = &[
    Migration { oldest_client: 1, sql: include_str!("../../sql/migrations/0001_schema.sql") },
    Migration {
        oldest_client: 2,
        sql: concat!(
            include_str!("../../sql/migrations/0002/effects.sql"),
            include_str!("../../sql/migrations/0002/copies.sql"),
            include_str!("../../sql/migrations/0002/queues.sql"),
            include_str!("../../sql/migrations/0002/streams.sql"),
            include_str!("../../sql/migrations/0002/shapes.sql"),
            include_str!("../../sql/migrations/0002/functions.sql"),
        ),
    },
];

const VERSION: i32 = MIGRATIONS.len() as i32;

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

    /// One transaction that installs the schema and, with `upgrade`, brings an older one up to
    /// date. It is sent as one message, so a client that freezes or dies holds no lock.
    pub(crate) fn script(&self, upgrade: bool) -> String {
        let name = &self.0;
        let leave_alone_above = if upgrade { VERSION } else { 0 };
        let migrations: String = (1..)
            .zip(MIGRATIONS)
            .map(|(version, Migration { oldest_client, sql })| {
                format!(
                    "    IF NOT EXISTS (SELECT FROM respool.migrations WHERE version = {version}) THEN
        EXECUTE $migration$\n{sql}$migration$;
        INSERT INTO respool.migrations VALUES ({version}, {oldest_client});
    END IF;\n"
                )
            })
            .collect();
        let functions = crate::FUNCTIONS.concat();
        let script = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = 0;
SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = warning;
DO $install$
BEGIN
    -- Any other could not hold every key, header and handler's error.
    IF getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII') THEN
        RAISE USING ERRCODE = 'RS000', DETAIL = 'invalid_setting',
            MESSAGE = format('database %I has the encoding %s, which cannot hold all text',
                current_database(), getdatabaseencoding()),
            HINT = 'Use a database made with CREATE DATABASE name TEMPLATE template0 ENCODING UTF8.';
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('respool schema {name}', 0));
    -- IF NOT EXISTS would ask for a grant that the owner of a ready-made schema lacks.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
        IF NOT has_database_privilege(current_database(), 'CREATE') THEN
            RAISE USING ERRCODE = 'RS000', DETAIL = 'permission_denied',
                MESSAGE = format('role %I may not create the schema {name}', current_user),
                HINT = format('Have an administrator run CREATE SCHEMA %1$I AUTHORIZATION %2$I, '
                    'or GRANT CREATE ON DATABASE %3$I TO %2$I.',
                    '{name}', current_user, current_database());
        END IF;
        CREATE SCHEMA \"{name}\";
    ELSIF NOT (has_schema_privilege('{name}', 'USAGE') AND has_schema_privilege('{name}', 'CREATE'))
    THEN
        RAISE USING ERRCODE = 'RS000', DETAIL = 'permission_denied',
            MESSAGE = format('role %I may not install into the schema {name}', current_user),
            HINT = format('Use its owner, or have it run GRANT USAGE, CREATE ON SCHEMA %I TO %I.',
                '{name}', current_user);
    END IF;
    CREATE TABLE IF NOT EXISTS respool.migrations (
        version       integer PRIMARY KEY,
        oldest_client integer NOT NULL,
        applied_at    timestamptz NOT NULL DEFAULT now()
    );
    IF EXISTS (SELECT FROM respool.migrations WHERE version > {leave_alone_above}) THEN
        RETURN;
    END IF;
-- Whoever migrates, all objects keep one owner: definer functions have its rights.
    PERFORM set_config('role', pg_get_userbyid(relowner), true) FROM pg_class
    WHERE oid = 'respool.migrations'::regclass AND pg_get_userbyid(relowner) <> current_user;
{migrations}    EXECUTE $functions$\n{functions}$functions$;
    PERFORM respool.renew_grants();
END
$install$;
COMMIT;\n"
        );
        self.qualify(&script).into_owned()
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
        let rows = self.query(exists, &[(&&*self.schema.0, Type::TEXT)]).await?;
        if !column::<bool>(rows.first(), 0)? {
            return Ok(None);
        }
        let versions = "SELECT max(version), max(oldest_client) FROM respool.migrations";
        let rows = self.query(versions, &[]).await?;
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
            self.pool.run_script(&self.schema.script(false)).await?;
        }
        Ok(())
    }

    pub(crate) async fn migrate(&self) -> Result<()> {
        self.pool.run_script(&self.schema.script(true)).await
    }
}
