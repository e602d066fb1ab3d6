//! Go templates, with the two functions that kubectl adds.

use std::{str::FromStr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use gotmpl::{Template, TemplateError, Value};

#[derive(Clone)]
pub struct GoTemplate(Arc<Template>);

fn base64_decode(arguments: &[Value]) -> gotmpl::Result<Value> {
    let [Value::String(text)] = arguments else {
        return Err(TemplateError::Exec("base64decode takes one text".into()));
    };
    let bytes =
        BASE64_STANDARD.decode(&**text).map_err(|error| TemplateError::Exec(format!("base64decode: {error}")))?;
    let advice = "base64decode can give only text; print the value as it is, and pipe it to `base64 -d`";
    Ok(Value::String(String::from_utf8(bytes).map_err(|_| TemplateError::Exec(advice.into()))?.into()))
}

/// Whether the keys and indexes after the first argument lead to anything in it.
fn exists(arguments: &[Value]) -> gotmpl::Result<Value> {
    let found = arguments.split_first().and_then(|(root, steps)| {
        steps.iter().try_fold(root, |value, step| match (value, step) {
            (Value::Map(fields), Value::String(key)) => fields.get(key),
            (Value::List(items), index) => items.get(usize::try_from(index.as_int()?).ok()?),
            _ => None,
        })
    });
    Ok(Value::Bool(!matches!(found, None | Some(Value::Nil))))
}

impl FromStr for GoTemplate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let template = Template::new("output").func("base64decode", base64_decode).func("exists", exists).parse(text);
        template.map(|template| Self(template.into())).map_err(|error| format!("it is not a Go template: {error}"))
    }
}

impl GoTemplate {
    pub fn render(&self, root: &serde_json::Value) -> gotmpl::Result<String> {
        self.0.execute_to_string(&gotmpl::to_value(root)?)
    }
}
