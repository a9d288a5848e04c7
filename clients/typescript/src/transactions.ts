/**
 * Running a statement in a transaction of the caller's, whichever library that belongs to. Each
 * library is known by its methods, so that none has to be installed.
 */

import { invalidSetting, ownError } from "./errors.js";

interface PostgresClient {
  query(sql: string, values: (string | null)[]): Promise<unknown>;
  getTransactionStatus?(): string | null;
}

interface DrizzleTransaction {
  execute(query: never): PromiseLike<unknown>;
  rollback(): never;
}

interface PrismaTransaction {
  $executeRawUnsafe(sql: string, ...values: (string | null)[]): PromiseLike<unknown>;
}

/** A node-postgres client after `BEGIN`, or what a transaction of Drizzle or Prisma gives you. */
export type Transaction = PostgresClient | DrizzleTransaction | PrismaTransaction;

/** `sql` has `?` for each of the `values`. They travel as text, as every driver can do. */
export interface Statement {
  sql: string;
  values: (string | null)[];
}

export async function runWithin(within: Transaction, { sql, values }: Statement): Promise<void> {
  let count = 0;
  const numbered = sql.replaceAll("?", () => `$${++count}::text`);
  try {
    if ("$executeRawUnsafe" in within) {
      requireTransaction(!(within as { $connect?: unknown }).$connect);
      await within.$executeRawUnsafe(numbered, ...values);
    } else if ("execute" in within) {
      requireTransaction("rollback" in within);
      const drizzle = await import("drizzle-orm");
      const parts = sql.replaceAll("?", "?::text").split("?");
      await within.execute(drizzle.sql(Object.assign(parts, { raw: parts }), ...values) as never);
    } else if (typeof within.query === "function") {
      // A pool would give each statement another connection.
      requireTransaction(!("totalCount" in within) && within.getTransactionStatus?.() !== "I");
      await within.query(numbered, values);
    } else {
      throw invalidSetting(
        "respool cannot work within that",
        "Pass a client of node-postgres, or a transaction of Drizzle or Prisma.",
      );
    }
  } catch (error) {
    // The library's other errors stay as they are, for the caller's own handling.
    throw ownError(error) ?? error;
  }
}

function requireTransaction(isOpen: boolean): void {
  if (!isOpen) {
    throw invalidSetting(
      "that is no transaction, so this would commit apart from your own work",
      "Begin one, and pass its own client.",
    );
  }
}
