//! How the commands print. Colour is used only on a terminal, and never with `NO_COLOR`.

use std::io::{IsTerminal, Write, stdout};

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};
use fleetsync_model::{failure::one_line, identity::ObjectId, plan::Plan};
use serde::Serialize;

pub const BAD: Style = AnsiColor::Red.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

#[derive(clap::Args)]
pub struct Output {
    /// Another form of output
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Normal,
    Wide,
}

impl Output {
    pub fn print(&self, data: &impl Serialize, as_text: impl FnOnce(Width) -> String) -> anyhow::Result<()> {
        match self.format {
            Some(Format::Json) => print_data(&(serde_json::to_string_pretty(data)? + "\n")),
            Some(Format::Yaml) => print_data(&crate::files::to_yaml(data)?),
            Some(Format::Wide) => print(&as_text(Width::Wide)),
            None => print(&as_text(Width::Normal)),
        }
    }
}

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(anstream::stdout().write_all(text.as_bytes())?)
}

/// A file or a pipe gets every byte. A terminal gets nothing that would drive it.
pub fn print_data(text: &str) -> anyhow::Result<()> {
    let mut out = stdout();
    if out.is_terminal() {
        write!(out, "{}", anstream::adapter::strip_str(text))?;
    } else {
        out.write_all(text.as_bytes())?;
    }
    Ok(out.flush()?)
}

pub fn warn_of(object: &ObjectId, plan: &Plan) {
    plan.warnings.iter().for_each(|warning| eprintln!("warning: {object}: {}", warning.message));
}

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    styled_table(header, &[], Width::Wide, rows.into_iter().map(|row| (Style::new(), row)))
}

/// The columns that `wide_only` names are left out at the normal width, and those of `OPTIONAL` while they are empty.
pub fn styled_table<const N: usize>(
    header: [&str; N],
    wide_only: &[&str],
    width: Width,
    rows: impl IntoIterator<Item = (Style, [String; N])>,
) -> String {
    const OPTIONAL: [&str; 5] = ["STATE", "NODES", "CPU", "MEMORY", "REPLICAS"];
    let (styles, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let is_shown: [bool; N] = std::array::from_fn(|column| {
        (width == Width::Wide || !wide_only.contains(&header[column]))
            && (!OPTIONAL.contains(&header[column]) || rows.iter().any(|row| !row[column].is_empty()))
    });
    let shown = |cells: [String; N]| {
        let cells = cells.into_iter().zip(is_shown).filter(|(_, is_shown)| *is_shown);
        cells.map(|(cell, _)| one_line(&cell, 1024)).collect::<Vec<_>>()
    };
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(shown(header.map(Into::into)));
    table.add_rows(rows.into_iter().map(shown));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    let lines = table.lines().zip([Style::new()].into_iter().chain(styles));
    lines.map(|(line, style)| paint(style, line.trim_end()) + "\n").collect()
}

/// Colours a line by its first character, as in a diff.
pub fn change(line: &str) -> String {
    match line.as_bytes() {
        [b'-' | b'!', ..] => paint(BAD, line),
        [b'~' | b'?', ..] => paint(DOUBTFUL, line),
        [b'+', ..] => paint(GOOD, line),
        _ => line.into(),
    }
}

/// Prints indented lines, each in the colour of its first character.
pub fn print_changes(text: &str) -> anyhow::Result<()> {
    text.lines().try_for_each(|line| {
        let text = line.trim_start();
        print(&format!("{}{}\n", &line[..line.len() - text.len()], change(text)))
    })
}
