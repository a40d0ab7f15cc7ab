//! The store: one SQLite file, and beside it a folder with one trace for each bug.
//!
//! Every change is one transaction, so several processes can write at once and any may be killed.

mod findings;
mod merge;
mod occurrences;
mod results;
mod succession;
mod workspace;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, SqlInputError};
use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, ToSql, Transaction, TransactionBehavior};
use tempfile::{NamedTempFile, TempPath};

use super::error::{Result, TriageError};
use super::inputs::ContentHash;
pub use findings::StoredFinding;
pub use occurrences::Occurrence;
pub use results::{InputKey, Reservation, StoredResult, TargetId};
pub use workspace::Workspace;

/// `RCTR`, in the file's header.
const APPLICATION_ID: i32 = 0x5243_5452;
/// Entry N takes a store from format N to N + 1. Those that were released never change.
const MIGRATIONS: [&str; 3] =
    [include_str!("format-1.sql"), include_str!("format-2.sql"), include_str!("format-3.sql")];
const FORMAT: u32 = MIGRATIONS.len() as u32;
/// How long to wait for another process's write.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct FindingsDb {
    connection: Connection,
    /// Absolute, with no links in it.
    path: PathBuf,
    /// What is read in place of an older store that cannot be written to.
    copy: Option<TempPath>,
}

impl FindingsDb {
    pub fn open(path: &Path) -> Result<FindingsDb> {
        if !path.exists() {
            let why = format!("there is no store at {}; `raconteur triage` makes one", path.display());
            return Err(TriageError::Invalid(why));
        }
        FindingsDb::create_or_open(path)
    }

    pub fn create_or_open(given: &Path) -> Result<FindingsDb> {
        let path = resolve(given)?;
        let failed = |error| explain(error, given);
        let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
        let (mut connection, mut copy) = (Connection::open_with_flags(&path, flags).map_err(failed)?, None);
        connection.busy_timeout(PATIENCE).map_err(failed)?;
        // Nothing is written before the file is known to be ours.
        match format_of(&connection).map_err(failed)? {
            None => return Err(TriageError::NotAStore(given.into())),
            Some(format) if format > FORMAT => return Err(TriageError::Newer { path: given.into(), format }),
            Some(FORMAT) => {}
            Some(_) if connection.is_readonly(rusqlite::MAIN_DB).map_err(failed)? => {
                let file = NamedTempFile::new().map_err(TriageError::io("copy", given))?.into_temp_path();
                connection = migrated_copy(&connection, copy.insert(file)).map_err(failed)?;
            }
            Some(_) => migrate(&mut connection, &MIGRATIONS).map_err(failed)?,
        }
        // With a write-ahead log, NORMAL loses nothing when a process dies, and stays whole when the machine does.
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON").map_err(failed)?;
        Ok(FindingsDb { connection, path, copy })
    }

    /// The folder for traces and for work in progress.
    pub fn folder(&self) -> PathBuf {
        self.with_suffix(".files")
    }

    /// These must never be read as inputs: closing any descriptor of a file drops SQLite's locks on it.
    pub fn own_files(&self) -> [PathBuf; 5] {
        ["", "-wal", "-shm", "-journal", ".files"].map(|suffix| self.with_suffix(suffix))
    }

    fn with_suffix(&self, suffix: &str) -> PathBuf {
        [self.path.as_os_str(), suffix.as_ref()].join(OsStr::new("")).into()
    }

    fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// What `work` reads is of one moment.
    fn read<T>(&self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, |sql| Ok(work(sql)?))
    }

    /// No other process writes while `work` runs.
    fn write<T>(&self, work: impl FnOnce(&Transaction) -> Result<T, SqlFailure>) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn transact<T>(
        &self,
        kind: TransactionBehavior,
        work: impl FnOnce(&Transaction) -> Result<T, SqlFailure>,
    ) -> Result<T> {
        let attempt = || {
            let transaction = Transaction::new_unchecked(&self.connection, kind)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        attempt().map_err(|failure| match failure {
            SqlFailure::Sql(error) => explain(error, &self.path),
            SqlFailure::Other(error) => error,
        })
    }
}

/// Lets `?` work on both inside a transaction.
#[derive(Debug, thiserror::Error)]
enum SqlFailure {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Other(#[from] TriageError),
}

fn resolve(given: &Path) -> Result<PathBuf> {
    if given.exists() && !given.is_file() {
        return Err(TriageError::NotAStore(given.into()));
    }
    let failed = TriageError::io("create", given);
    let path = std::path::absolute(given).map_err(&failed)?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(TriageError::NotAStore(given.into()))?;
    fs::create_dir_all(folder).map_err(&failed)?;
    fs::canonicalize(&path).or_else(|_| Ok(fs::canonicalize(folder).map_err(failed)?.join(name)))
}

fn explain(error: rusqlite::Error, path: &Path) -> TriageError {
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => TriageError::NotAStore(path.into()),
        Some(ErrorCode::DatabaseCorrupt) => TriageError::Damaged(path.into()),
        // Its tables or its rows are not those of its format.
        _ if matches!(error, SqlInputError { .. } | FromSqlConversionFailure(..) | InvalidColumnType(..)) => {
            TriageError::Damaged(path.into())
        }
        _ => TriageError::Store { path: path.into(), why: error.to_string() },
    }
}

/// 0 for an empty file, and none for another program's database.
fn format_of(connection: &Connection) -> rusqlite::Result<Option<u32>> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let header: (i32, i64, i64) = connection.query_row(query, [], |row| row.try_into())?;
    Ok(match header {
        (APPLICATION_ID, format, _) => format.try_into().ok(),
        (0, 0, 0) => Some(0),
        _ => None,
    })
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<()> {
    // Changing the journal's mode does not wait for a lock, and other processes may be making this store too.
    let began = Instant::now();
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || began.elapsed() > PATIENCE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = format_of(&transaction)?.unwrap_or(u32::MAX);
    for (format, migration) in (1u32..).zip(migrations).filter(|&(format, _)| format > done) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", format)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.commit()
}

/// It refuses to be changed, as the original does.
fn migrated_copy(original: &Connection, path: &Path) -> rusqlite::Result<Connection> {
    original.execute("VACUUM INTO ?", [SqlPath(path)])?;
    let mut copy = Connection::open(path)?;
    migrate(&mut copy, &MIGRATIONS)?;
    copy.pragma_update(None, "query_only", true).map(|()| copy)
}

fn rows<T>(
    sql: &Transaction,
    query: &str,
    values: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    sql.prepare(query)?.query_map(values, read)?.collect()
}

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

/// A path as text with its bytes as they are, UTF-8 or not.
struct SqlPath<P = PathBuf>(P);

impl ToSql for SqlPath<&Path> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        ValueRef::Text(self.0.as_os_str().as_bytes()).to_sql(place)
    }
}

impl FromSql for SqlPath {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(SqlPath(OsStr::from_bytes(value.as_bytes()?).into()))
    }
}

impl ToSql for ContentHash {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        self.to_string().to_sql(place)
    }
}

/// Stores each under the name that it has in JSON.
macro_rules! stored_by_name {
    ($($type:ty),*) => {$(
        impl ToSql for $type {
            fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
                self.to_string().to_sql(place)
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                serde_json::from_value(value.as_str()?.into()).map_err(rusqlite::types::FromSqlError::other)
            }
        }
    )*};
}

stored_by_name!(super::InputOutcome, super::Status);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_runs_once_and_one_that_fails_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = FindingsDb::create_or_open(&folder.path().join("bugs.db")).unwrap();
        let with = |last| [&MIGRATIONS[..], &["CREATE TABLE later (n)", last]].concat();

        assert!(migrate(&mut store.connection, &with("NOT SQL")).is_err());
        assert_eq!(format_of(&store.connection).unwrap(), Some(FORMAT));
        for _ in 0..2 {
            migrate(&mut store.connection, &with("INSERT INTO later VALUES (1)")).unwrap();
        }
        assert_eq!(store.connection.query_row("SELECT count(*) FROM later", [], |row| row.get(0)), Ok(1));
        assert!(
            matches!(FindingsDb::open(&store.path), Err(TriageError::Newer { format, .. }) if format == FORMAT + 2)
        );
    }
}
