//! Tests of the library's own structure: the order of its folders, and its calls against the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use tokio_postgres::NoTls;
use tokio_postgres::types::Type;

use crate::db::pool::Access;
use crate::db::signature::{Answer, Shape, Signature};
use crate::links::{cutover, kafka, standby};
use crate::{Client, config, consume, db, erasure, group, log, moves, upkeep};

/// A folder uses only itself, those before it, and the hooks.
const ORDER: [&str; 11] = [
    "base", "db", "log", "group", "consume", "moves", "erasure", "links", "upkeep", "config",
    "handles",
];
const HOOKS: &str = "links/hooks/";

/// The tables and columns that only `links` may name.
const OF_LINKS: &str = "roles replacements lineages noticed_forks copies windows forks mirrors standbys \
                        policies set_asides deletions uses rejects twin_id lives_in begun_at earliest_id \
                        kafka_links kafka_pages kafka_moves ended_imports one_way_in_kafka";

struct Source {
    /// From `src`.
    path: String,
    rank: usize,
    /// Without its comments.
    code: String,
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn rank_of(path: &str) -> Option<usize> {
    ORDER.iter().position(|folder| path.split(['/', ':']).next() == Some(folder))
}

fn sources(extension: &str, comment: &str) -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().to_str()?.strip_suffix(extension)?.to_owned();
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with(comment));
        Some(Source { rank: rank_of(&path)?, path, code: code.collect::<Vec<_>>().join("\n") })
    };
    files_in(&root).into_iter().filter_map(read).collect()
}

/// The word after each `prefix` in `code`.
fn words_after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let is_end = |c: char| !c.is_alphanumeric() && c != '_';
    code.split(prefix).skip(1).filter_map(move |rest| rest.split(is_end).next())
}

/// The file that defines each SQL function.
fn definitions(sql: &[Source]) -> BTreeMap<&str, &Source> {
    let kinds = ["REPLACE FUNCTION respool.", "REPLACE PROCEDURE respool."];
    let in_file = |file| kinds.map(|kind| (file, kind));
    let names = sql.iter().flat_map(in_file);
    names
        .flat_map(|(file, kind)| words_after(&file.code, kind).map(move |name| (name, file)))
        .collect()
}

fn may_use(rank: usize, used: &Source) -> bool {
    used.rank <= rank || used.path.starts_with(HOOKS)
}

fn signatures() -> Vec<Signature> {
    let lists = [
        db::call::declared_calls(),
        db::names::declared_calls(),
        log::calls::declared_calls(),
        log::statements::declared_statements(),
        log::delayed::declared_calls(),
        log::schedule::declared_calls(),
        group::calls::declared_calls(),
        consume::calls::declared_calls(),
        consume::poll_connection::declared_statements(),
        moves::calls::declared_calls(),
        moves::held::calls::declared_calls(),
        erasure::calls::declared_calls(),
        cutover::calls::declared_calls(),
        standby::calls::failover::declared_calls(),
        standby::calls::mirror::declared_calls(),
        standby::calls::mirror::declared_statements(),
        standby::calls::reconcile::declared_calls(),
        standby::calls::reconcile::declared_statements(),
        kafka::calls::declared_calls(),
        kafka::calls::declared_statements(),
        upkeep::calls::declared_calls(),
        config::calls::declared_calls(),
        upkeep::calls::declared_statements(),
    ];
    lists.into_iter().flatten().collect()
}

#[test]
fn sql_calls_no_later_folder_but_through_the_hooks() {
    let sql = sources(".sql", "--");
    let (defined, mut strays) = (definitions(&sql), BTreeSet::new());
    for file in &sql {
        let used = words_after(&file.code, "respool.").chain(words_after(&file.code, "invoke('"));
        let late = used.filter(|name| defined.get(name).is_some_and(|it| !may_use(file.rank, it)));
        strays.extend(late.map(|name| (&*file.path, name)));
    }
    assert!(defined.len() > 300);
    assert_eq!(strays, BTreeSet::new());
}

#[test]
fn only_links_know_their_tables_and_columns() {
    let mut strays = BTreeSet::new();
    let sql = sources(".sql", "--");
    // The grants have to name every table.
    for file in sql.iter().filter(|it| !it.path.starts_with("links") && it.path != "db/sql/grants")
    {
        let words = file.code.split(|c: char| !c.is_alphanumeric() && c != '_');
        let known = words.filter(|word| OF_LINKS.split_whitespace().any(|name| name == *word));
        strays.extend(known.map(|word| (&*file.path, word)));
    }
    assert_eq!(strays, BTreeSet::new());
}

#[test]
fn rust_uses_no_later_folder_but_through_the_hooks() {
    let (rust, sql) = (sources(".rs", "//"), sources(".sql", "--"));
    let mut strays = BTreeSet::new();
    for file in &rust {
        let code = file.code.replace("crate::links::hooks", "");
        let late = words_after(&code, "crate::").filter(|used| rank_of(used) > Some(file.rank));
        strays.extend(late.map(|used| format!("{} uses {used}", file.path)));
        // Any folder can give `Store` methods, and those need no import.
        let Some((_, methods)) = file.code.split_once("\nimpl Store {") else { continue };
        for method in words_after(methods.split("\n}").next().unwrap(), "async fn ") {
            let uses = [format!("store.{method}("), format!("store().{method}(")];
            let early = rust.iter().filter(|other| !may_use(other.rank, file));
            let early = early.filter(|other| uses.iter().any(|text| other.code.contains(text)));
            strays.extend(early.map(|other| format!("{} uses {method}", other.path)));
        }
    }
    let defined = definitions(&sql);
    for Signature { module, function, .. } in signatures() {
        let rank = rank_of(module.trim_start_matches("respool::")).unwrap();
        strays.extend(
            (!may_use(rank, defined[function])).then(|| format!("{module} calls {function}")),
        );
    }
    assert_eq!(strays, BTreeSet::new());
}

#[test]
fn only_advice_to_operators_names_commands_and_flags() {
    let files = sources(".rs", "//").into_iter().chain(sources(".sql", "--"));
    let is_advice = |path: &str| path.starts_with("upkeep/checkup") || path.ends_with("/advice");
    for Source { path, code, .. } in files.filter(|file| !is_advice(&file.path)) {
        let mut flags = words_after(&code, " --").chain(words_after(&code, "`--"));
        assert_eq!(flags.find(|word| !word.is_empty()), None, "{path}");
        assert!(!code.contains("`respool "), "{path}");
    }
}

#[test]
fn every_sql_file_is_installed() {
    for file in sources(".sql", "\0") {
        assert!(db::schema::STEPS.contains(&file.code), "{}", file.path);
    }
}

#[test]
fn the_architecture_page_names_only_files_that_exist() {
    let library = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(library.join("../../docs/architecture.md")).unwrap();
    let is_path = |text: &&str| [".rs", ".sql", "/"].iter().any(|end| text.ends_with(end));
    for path in page.split('`').filter(is_path).filter(|text| !text.contains(' ')) {
        let mut roots = ["src", "tests/it", ".", "../.."].iter();
        assert!(roots.any(|root| library.join(root).join(path).exists()), "{path}");
    }
}

#[tokio::test]
async fn every_call_agrees_with_the_catalog() {
    let server = respool_embedded::Server::temporary().unwrap();
    Client::builder().migrate(&server.url()).await.unwrap();
    let (catalog, connection) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    let query = "
        SELECT prorettype, coalesce(proargnames, '{}'),
               ARRAY(SELECT unnest(coalesce(proallargtypes, proargtypes::oid[]))), pronargs,
               (SELECT typcategory::text FROM pg_type WHERE oid = prorettype), pronargdefaults,
               provolatile <> 'v'
        FROM pg_proc WHERE pronamespace = 'respool'::regnamespace AND proname = $1";

    for Signature { function, access, parameters, answer, .. } in signatures() {
        let row = catalog.query_one(query, &[&function]).await.expect(function);
        assert_eq!(access == Access::Reads, row.get::<_, bool>(6), "whether {function} only reads");
        let (result, category): (u32, &str) = (row.get(0), row.get(4));
        // A type of respool's own travels as JSON.
        let types = row.get::<_, Vec<u32>>(2).into_iter();
        let types = types.map(|oid| Type::from_oid(oid).unwrap_or(Type::JSONB));
        let all: Vec<(&str, Type)> = row.get::<_, Vec<&str>>(1).into_iter().zip(types).collect();
        let (inputs, outputs) = all.split_at(row.get::<_, i16>(3).try_into().unwrap());
        let output = |name: &str| outputs.iter().find(|(other, _)| *other == name);

        // A call may leave out the parameters that have defaults.
        let required = inputs.len() - usize::try_from(row.get::<_, i16>(5)).unwrap();
        let names = inputs.iter().map(|(name, _)| name.trim_start_matches('_'));
        let names = names.take(required.max(parameters.len()));
        assert!(names.eq(parameters.iter().map(|(name, _)| *name)), "{function}: {inputs:?}");
        for ((name, sql), (_, accepted)) in inputs.iter().zip(&parameters) {
            assert!(accepted.contains(sql), "{function}: {name} is {sql}");
        }
        let is_json = result == Type::JSONB.oid();
        let agrees = match &answer {
            Answer::Ignored | Answer::Json(Shape::Any) => true,
            Answer::Json(Shape::Bool) => category == "B",
            Answer::Json(Shape::Number) => category == "N",
            Answer::Json(Shape::Text) => !is_json && "SDUR".contains(category),
            Answer::Json(Shape::List) => is_json || category == "A",
            Answer::Json(Shape::Object(fields)) if !outputs.is_empty() => {
                fields.iter().all(|field| output(field).is_some())
            }
            Answer::Json(Shape::Object(_)) => is_json || category == "C",
            Answer::Columns(columns) => (columns.iter())
                .all(|(name, accepts)| output(name).is_some_and(|(_, sql)| accepts(sql))),
        };
        assert!(agrees, "{function} does not answer with {answer:?}");
    }
}
