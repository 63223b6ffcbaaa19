//! Fills in the templates of `shaders/`.

use std::sync::{Arc, LazyLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Past this many texts, the cache starts afresh.
const MAX_TEXTS: usize = 1024;

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    templates.set_syntax(syntax.expect("the delimiters are the usual ones"));
    for (name, source) in wgrad_shaders::TEMPLATES {
        templates.add_template(name, source).expect("the templates parse");
    }
    templates
});

/// The texts so far, by template and holes. A plan for a new shape mostly asks for the same again.
static TEXTS: LazyLock<Mutex<FxHashMap<Vec<u8>, Arc<str>>>> = LazyLock::new(Mutex::default);

pub(crate) fn render(template: &str, holes: Value) -> Arc<str> {
    let key = serde_json::to_vec(&(template, &holes)).expect("holes are plain data");
    if let Some(text) = TEXTS.lock().get(&key) {
        return text.clone();
    }
    let text: Arc<str> = TEMPLATES
        .get_template(template)
        .and_then(|template| template.render(holes))
        .unwrap_or_else(|error| panic!("{template} does not match its holes: {error:#}"))
        .into();
    let mut texts = TEXTS.lock();
    if texts.len() == MAX_TEXTS {
        texts.clear();
    }
    texts.insert(key, text.clone());
    text
}
