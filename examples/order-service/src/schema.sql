-- Instances that start together would race to create the tables.
SELECT pg_advisory_xact_lock(hashtext('order-service'));
SET LOCAL client_min_messages = warning;

CREATE TABLE IF NOT EXISTS orders (
    id       text PRIMARY KEY,
    customer text NOT NULL,
    cents    bigint NOT NULL,
    discount bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS totals (
    customer text PRIMARY KEY,
    orders   bigint NOT NULL,
    cents    bigint NOT NULL
);
