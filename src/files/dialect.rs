//! Where kubectl's YAML differs from the parser's YAML 1.2.

use std::{borrow::Cow, str::Chars};

use serde_saphyr::granit_parser::{
    BorrowedInput, BufferedInput, Input, Options, Parser,
    input::{SkipTabs, WhitespaceResult},
};

pub type Events<'a> = Parser<'a, Lenient<'a>>;

pub fn events(document: &str) -> Events<'_> {
    let mut options = Options::default();
    (options.emit_comments, options.bom_inside_document_as_content) = (false, true);
    Parser::with_options(Lenient(BufferedInput::new(document.chars())), options)
}

/// Splits a file as kubectl does before it parses any YAML. Each part comes with the number of lines before it.
pub fn documents(text: &str) -> Vec<(usize, Cow<'_, str>)> {
    let mut lines = 0;
    let mut numbered = |(part, document): (&str, _)| {
        let before = lines;
        lines += part.matches('\n').count();
        (before, document)
    };
    match json_documents(text) {
        Some(parts) => parts.into_iter().map(|part| numbered((part, json_as_yaml(part).into()))).collect(),
        None => yaml_documents(text).into_iter().map(|(part, document)| numbered((part, document.into()))).collect(),
    }
}

/// Each document, with and without the separator that ends it. That may have a comment right behind it.
fn yaml_documents(text: &str) -> Vec<(&str, &str)> {
    let (mut parts, mut start, mut end) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        let rest = line.strip_prefix("---").map(str::trim_start);
        end += line.len();
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#')) {
            parts.push((&text[start..end], &text[start..end - line.len()]));
            start = end;
        }
    }
    parts.push((&text[start..], &text[start..]));
    parts
}

/// JSON documents may follow one another with no `---` between them.
fn json_documents(text: &str) -> Option<Vec<&str>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(document) = stream.next() {
        document.ok()?;
        parts.push(text.get(start..stream.byte_offset()).filter(|part| part.trim_start().starts_with('{'))?);
        start = stream.byte_offset();
    }
    Some(parts)
}

/// Whether YAML folds or refuses this character unless it is escaped.
pub fn needs_escape(c: char) -> bool {
    matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// In valid JSON a tab is only ever between tokens, and the other characters only ever in a string.
fn json_as_yaml(json: &str) -> String {
    let mut yaml = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\t' => yaml.push(' '),
            _ if needs_escape(c) => yaml += &format!("\\u{:04x}", u32::from(c)),
            _ => yaml.push(c),
        }
    }
    yaml
}

/// Lets a comment follow a quote or a bracket with no space before it, as in `"x"# note`.
pub struct Lenient<'a>(BufferedInput<Chars<'a>>);

impl<'a> BorrowedInput<'a> for Lenient<'a> {
    fn slice_borrowed(&self, _: usize, _: usize) -> Option<&'a str> {
        None
    }
}

impl Input for Lenient<'_> {
    fn skip_ws_to_eol_blanks(&mut self, skip_tabs: SkipTabs) -> (usize, WhitespaceResult) {
        let (skipped, found) = self.0.skip_ws_to_eol_blanks(skip_tabs);
        (skipped, WhitespaceResult::new(found.found_tabs(), found.has_valid_yaml_ws() || self.0.look_ch() == '#'))
    }

    fn lookahead(&mut self, count: usize) {
        self.0.lookahead(count);
    }

    fn buflen(&self) -> usize {
        self.0.buflen()
    }

    fn bufmaxlen(&self) -> usize {
        self.0.bufmaxlen()
    }

    fn raw_read_ch(&mut self) -> char {
        self.0.raw_read_ch()
    }

    fn raw_read_non_breakz_ch(&mut self) -> Option<char> {
        self.0.raw_read_non_breakz_ch()
    }

    fn skip(&mut self) {
        self.0.skip();
    }

    fn skip_n(&mut self, count: usize) {
        self.0.skip_n(count);
    }

    fn peek(&self) -> char {
        self.0.peek()
    }

    fn peek_nth(&self, n: usize) -> char {
        self.0.peek_nth(n)
    }
}
