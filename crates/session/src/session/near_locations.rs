//! Suggests the file or the function that a wrong location may have meant.

use raconteur_core::symbols::without_template_arguments;

use super::addresses::base_name;
use super::{Session, SessionError};
use crate::expression::near_names;

impl Session {
    /// Adds the user's near names to the refusal of `FILE:LINE` or `FUNCTION`, if there is none of that name.
    pub(super) fn with_near_locations(&self, location: &str, error: SessionError) -> SessionError {
        let SessionError::Invalid(why) = &error else { return error };
        let files = || self.symbols().user_source_files().into_iter().map(|path| base_name(&path));
        let (name, known): (_, Vec<String>) = match location.rsplit_once(':') {
            Some((file, line)) if line.parse::<u32>().is_ok() => {
                (base_name(file.as_ref()), files().collect())
            }
            _ if location.starts_with('*') || !self.symbols().lookup(location).is_empty() => return error,
            _ => {
                let functions = self.symbols().user_functions().into_iter();
                (location.to_owned(), functions.map(|it| without_template_arguments(&it.name)).collect())
            }
        };
        let is_known = known.iter().any(|it| *it == name || it.ends_with(&format!("::{name}")));
        match near_names(&name, known.iter().map(String::as_str)).filter(|_| !is_known) {
            Some(advice) => {
                invalid!("{}; {advice}", why.split(';').next().unwrap_or(why).trim_end_matches('.'))
            }
            None => error,
        }
    }
}
