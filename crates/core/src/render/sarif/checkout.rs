//! Names source files as their repository does.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

/// The conventional name of the repository's root (SARIF 2.1.0, 3.4.4).
const ROOT_ID: &str = "%SRCROOT%";

pub struct Checkout {
    /// With no links in it.
    root: PathBuf,
}

impl Checkout {
    /// The repository that we were started in, unless another likely root is the one that has `sources`.
    pub fn of(sources: &[&Path]) -> Checkout {
        let here = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let repository = |path: &Path| {
            path.canonicalize()
                .ok()?
                .ancestors()
                .find(|folder| folder.join(".git").exists())
                .map(Path::to_owned)
        };
        // A checkout that was made without git has no `.git`.
        let workspace =
            std::env::var_os("GITHUB_WORKSPACE").and_then(|path| Path::new(&path).canonicalize().ok());
        let ours = repository(&here).into_iter().chain(workspace);
        let theirs = sources.iter().filter_map(|source| repository(source));
        let mut roots = ours.chain(theirs).map(|root| Checkout { root });
        let found = roots.find(|checkout| sources.iter().any(|source| checkout.holds(source)));
        found.unwrap_or_else(|| Checkout { root: repository(&here).unwrap_or(here) })
    }

    pub fn holds(&self, file: &Path) -> bool {
        self.relative(file).is_some()
    }

    pub fn read(&self, file: &Path) -> Option<Vec<u8>> {
        let path = self.root.join(self.relative(file)?);
        path.is_file().then(|| std::fs::read(path).ok())?
    }

    pub fn base_ids(&self) -> Value {
        json!({ ROOT_ID: { "uri": uri(&self.root.join("")) } })
    }

    pub fn artifact_location(&self, file: &Path) -> Value {
        match self.relative(file) {
            Some(path) => json!({ "uri": uri(&path), "uriBaseId": ROOT_ID }),
            None => json!({ "uri": uri(file) }),
        }
    }

    /// Links are resolved, since code scanning cannot show a file through one.
    fn relative(&self, file: &Path) -> Option<PathBuf> {
        let inside = |path: &Path| Some(path.strip_prefix(&self.root).ok()?.to_owned());
        if let Ok(real) = file.canonicalize() {
            return inside(&real);
        }
        // It was built on another machine or in a container, so its longest ending that is here stands for it.
        let parts: Vec<_> = file.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let mut endings = (0..parts.len()).map(|start| self.root.join(PathBuf::from_iter(&parts[start..])));
        inside(file).or_else(|| inside(&endings.find(|path| path.is_file())?.canonicalize().ok()?))
    }
}

/// RFC 3986, 2.3: all but the unreserved characters are percent-encoded.
fn uri(path: &Path) -> String {
    let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!("{scheme}{}", path.as_os_str().as_bytes().iter().map(encode).collect::<String>())
}
