//! The frame of a page, and text that stays text in it.

use std::fmt::{self, Display};

use ferrotrace_text::escape_controls;

const STYLE: &str = include_str!("../../assets/page.css");
/// They share one scope, and the last starts the others.
const SCRIPT: &str = concat!(
    include_str!("../../assets/view.js"),
    include_str!("../../assets/flame.js"),
    include_str!("../../assets/charts.js"),
    include_str!("../../assets/links.js"),
    include_str!("../../assets/start.js"),
);

/// Text that stays text in an element or an attribute. Only its newlines are kept of the control characters.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let lines = Vec::from_iter(self.0.split('\n').map(escape_controls)).join("\n");
        let escaped = lines
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;");
        out.write_str(&escaped)
    }
}

/// A part of the page, under its own heading.
pub struct Section {
    pub id: &'static str,
    pub title: String,
    pub html: String,
}

pub fn document(title: &str, summary: &[String], sections: Vec<Section>, data: &str) -> String {
    let title = Text(title);
    let summary = String::from_iter(summary.iter().map(|line| format!("<p>{}</p>", Text(line))));
    let link =
        |Section { id, title, .. }: &Section| format!("<a href=\"#{id}\">{}</a>", Text(title));
    let links = Vec::from_iter(sections.iter().map(link)).join(" ");
    let section = |Section { id, title, html }| {
        format!("<section id=\"{id}\">\n<h2>{}</h2>\n{html}\n</section>\n", Text(&title))
    };
    let body = String::from_iter(sections.into_iter().map(section));
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
<header><h1>{title}</h1>{summary}<nav aria-label="Sections">{links}</nav></header>
<main>
{body}</main>
<footer>Made by Ferrotrace {version}</footer>
{data}
<script>
{SCRIPT}</script>
</body>
</html>
"#,
        version = env!("CARGO_PKG_VERSION")
    )
}

/// It can be scrolled sideways, also by keyboard. Each line is an element, so that a link can lead to it.
pub fn preformatted(text: &str) -> String {
    let line = |line: &str| {
        let class = if line.ends_with("  (noise)") { " class=\"noise\"" } else { "" };
        format!("<span{class}>{}\n</span>", Text(line))
    };
    format!("<pre tabindex=\"0\">{}</pre>\n", String::from_iter(text.trim_end().lines().map(line)))
}

/// The same for one table, whose last column has the names. A narrow page has those on lines of their own.
pub fn tabular(lines: &[String]) -> String {
    let start = lines.first().and_then(|heading| heading.rfind("  ")).map_or(0, |gap| gap + 2);
    let row = |line: &String| {
        let (figures, name) =
            line.split_at(line.char_indices().nth(start).map_or(line.len(), |(at, _)| at));
        format!(
            "<span class=\"row\"><span>{}</span><span>{}\n</span></span>",
            Text(figures),
            Text(name)
        )
    };
    format!("<pre tabindex=\"0\">{}</pre>\n", String::from_iter(lines.iter().map(row)))
}
