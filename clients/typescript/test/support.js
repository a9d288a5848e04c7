// These tests run against the installed package, on the server in RESPOOL_TEST_URL. How members
// behave is in the table of scenarios that all languages share, in respool-lab.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { promisify } from "node:util";

import pg from "pg";
import { connect } from "respool";

export const run = (program, words, options) =>
  promisify(execFile)(program, words, { maxBuffer: 8 << 20, ...options });

async function connection(t, url) {
  const sql = new pg.Client(url);
  await sql.connect();
  t.after(() => sql.end());
  return sql;
}

/** A new database with no schema. */
export async function database(t, options) {
  const [server, name] = [process.env.RESPOOL_TEST_URL, `node_${randomBytes(6).toString("hex")}`];
  await (await connection(t, server)).query(`CREATE DATABASE ${name}`);
  const url = server.replace(/\/postgres(\?|$)/, `/${name}$1`);
  const client = await connect(url, options);
  t.after(() => client.close());
  const commandLine = async (...words) => (await run("respool", ["--url", url, ...words])).stdout;
  return { url, client, commandLine, sql: await connection(t, url) };
}

/** The same with the stream `orders`. */
export async function shop(t, options) {
  const scene = await database(t, options);
  const orders = scene.client.stream("orders");
  await orders.register();
  return { ...scene, orders };
}

export async function payloads(stream, ...rest) {
  const all = [];
  for await (const message of stream.read(...rest)) {
    all.push(message.payload);
  }
  return all;
}

export function refused(promise, code, words = /./) {
  return assert.rejects(promise, { name: "RespoolError", code, message: words });
}
