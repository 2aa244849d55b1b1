//! Makes names match whatever their letter case. DataFusion compares names exactly, so for each query one spelling of
//! each name is chosen, and the query and its tables are rewritten to use it.

use std::collections::{HashMap, HashSet};

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Word};

use super::Query;
use crate::names::fold;

#[derive(Default)]
pub(super) struct Spellings {
    chosen: HashMap<String, String>,
    /// How tables and `as` spell names. A word in quotes matches only if it is one of these.
    defined: HashSet<String>,
    /// Names that one table, or the query in quotes, spells in two ways: these must be written exactly.
    exact_only: HashSet<String>,
}

impl Spellings {
    /// `tables` holds the plan of each of the query's relations that is a table.
    pub fn new<'a>(query: &Query, tables: impl Iterator<Item = &'a LogicalPlan>) -> Self {
        let mut spellings = Self::default();
        for table in tables {
            spellings.define(table.schema().fields().iter().map(|field| (field.name().as_str(), true)));
        }
        let tokens: Vec<_> = query
            .tokens
            .iter()
            .map(|token| &token.token)
            .filter(|token| !matches!(token, Token::Whitespace(_)))
            .collect();
        spellings.define(tokens.windows(2).filter_map(|pair| match pair {
            [Token::Word(Word { keyword: Keyword::AS, .. }), Token::Word(name)] => {
                Some((name.value.as_str(), name.quote_style.is_some()))
            }
            _ => None,
        }));
        for relation in query.relations.iter().filter(|relation| !relation.is_path()) {
            spellings.define([(relation.name.as_str(), false)].into_iter());
        }
        for token in tokens {
            if let Token::Word(word) = token {
                spellings.chosen.entry(fold(&word.value)).or_insert_with(|| word.value.clone());
            }
        }
        spellings
    }

    /// Adds names that share a scope, each with whether its spelling is fixed.
    fn define<'a>(&mut self, names: impl Iterator<Item = (&'a str, bool)>) {
        let mut fixed = HashMap::new();
        for (name, is_fixed) in names {
            if is_fixed && fixed.insert(fold(name), name).is_some_and(|other| other != name) {
                self.exact_only.insert(fold(name));
            }
            self.chosen.entry(fold(name)).or_insert_with(|| name.into());
            self.defined.insert(name.into());
        }
    }

    pub fn of_name<'a>(&'a self, name: &'a str) -> &'a str {
        let folded = fold(name);
        self.chosen.get(&folded).filter(|_| !self.exact_only.contains(&folded)).map_or(name, String::as_str)
    }

    pub fn of_word<'a>(&'a self, word: &'a Word) -> &'a str {
        if word.quote_style.is_some() && !self.defined.contains(&word.value) {
            &word.value
        } else {
            self.of_name(&word.value)
        }
    }
}
