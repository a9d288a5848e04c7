//! Durable message streams with consumer groups on plain PostgreSQL.
