//! Themes: a style for each role that text plays on the screen.

use std::collections::BTreeMap;

use raconteur_core::config::Mistake;
use ratatui::style::{Color, Modifier, Style};
use toml::Spanned;

/// The embedded themes, by name. The first is the default.
pub const BUILT_IN: [(&str, &str); 5] = [
    ("dark", include_str!("../../../themes/dark.toml")),
    ("light", include_str!("../../../themes/light.toml")),
    ("high-contrast", include_str!("../../../themes/high-contrast.toml")),
    ("ansi", include_str!("../../../themes/ansi.toml")),
    ("mono", include_str!("../../../themes/mono.toml")),
];

macro_rules! roles {
    ($($field:ident = $key:literal),* $(,)?) => {
        #[derive(Clone, Debug, Default)]
        pub struct Theme {
            pub name: String,
            $(pub $field: Style,)*
        }

        impl Theme {
            const ROLES: &[&str] = &[$($key),*];

            fn role(&mut self, key: &str) -> Option<&mut Style> {
                match key {
                    $($key => Some(&mut self.$field),)*
                    _ => None,
                }
            }
        }
    };
}

roles! {
    text = "text", dim = "dim", border = "border", focus = "focus", title = "title",
    selection = "selection", current_line = "current_line", accent = "accent", danger = "danger",
    warning = "warning", success = "success", changed = "changed", matched = "match",
    user_code = "user_code", library_code = "library_code", keyword = "keyword", type_name = "type",
    function = "function", string = "string", number = "number", comment = "comment",
    preprocessor = "preprocessor",
}

impl Theme {
    pub fn built_in(name: &str) -> Option<Theme> {
        let (_, file) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Theme::default().restyled(name, &toml::from_str(file).ok()?).ok()
    }

    pub fn has_colours(&self) -> bool {
        self.accent.fg.is_some()
    }

    /// Reads a user's theme. Roles that it leaves out come from the built-in theme named by `base`.
    pub fn parse(name: &str, file: &str) -> Result<Theme, Mistake> {
        let mut roles: BTreeMap<String, Spanned<String>> = toml::from_str(file)?;
        let base = roles.remove("base").unwrap_or_else(|| Spanned::new(0..0, BUILT_IN[0].0.into()));
        let theme = Theme::built_in(base.get_ref()).ok_or_else(|| {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            Mistake::at(&base, format!("the base must be one of {names}"))
        })?;
        theme.restyled(name, &roles)
    }

    fn restyled(mut self, name: &str, roles: &BTreeMap<String, Spanned<String>>) -> Result<Theme, Mistake> {
        self.name = name.into();
        for (key, value) in roles {
            let role = self.role(key).ok_or_else(|| {
                Mistake::at(value, format!("`{key}` is no role; the roles are {}", Theme::ROLES.join(", ")))
            })?;
            *role = parse_style(value.get_ref()).map_err(|why| Mistake::at(value, why))?;
        }
        Ok(self)
    }
}

/// `style` as a solid label, which stands out with or without colour.
pub fn badge(style: Style) -> Style {
    style.add_modifier(Modifier::REVERSED | Modifier::BOLD)
}

fn parse_style(text: &str) -> Result<Style, String> {
    let colour = |word: &str| {
        word.parse::<Color>().map_err(|_| format!("`{word}` is no colour; write one like `red` or `#ff7085`"))
    };
    let mut style = Style::new();
    let mut words = text.split_whitespace();
    while let Some(word) = words.next() {
        style = match word {
            "bold" => style.bold(),
            "dim" => style.dim(),
            "italic" => style.italic(),
            "underline" => style.underlined(),
            "reverse" => style.reversed(),
            "on" => style.bg(colour(words.next().ok_or("`on` needs a colour after it")?)?),
            _ => style.fg(colour(word)?),
        };
    }
    Ok(style)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_theme_sets_every_role() {
        for (name, file) in BUILT_IN {
            assert!(Theme::built_in(name).is_some(), "{name}");
            assert_eq!(toml::from_str::<toml::Table>(file).unwrap().len(), Theme::ROLES.len(), "{name}");
        }
    }

    #[test]
    fn a_users_theme_changes_only_what_it_names() {
        let theme = Theme::parse("mine", "base = 'light'\ndanger = 'white on #800000 bold'").unwrap();
        assert_eq!(theme.danger, Style::new().fg(Color::White).bg(Color::Rgb(128, 0, 0)).bold());
        assert_eq!(theme.text, Theme::built_in("light").unwrap().text);
    }
}
