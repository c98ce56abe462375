//! Reads one crate's source, and finds which of its top-level modules name which others.
//!
//! A module can reach another only by a path through the crate's root, which begins with `crate`,
//! `super` or `self`. So no name needs resolving, except one that the root itself imports: that
//! counts as the module that it comes from. What the root defines belongs to no module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{io, mem};

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Lit, Meta, Token, UseTree};

use super::rules::Graph;

const GLOB: &str = "*";

#[derive(Default)]
pub struct Source {
    pub modules: Graph,
    /// The places that import everything from the root, or everything of a module into it.
    pub root_globs: Vec<String>,
    /// The files that give `State` methods of its own, those for tests included.
    pub impl_state: BTreeSet<PathBuf>,
}

pub type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<String>;

struct Walk<'a> {
    read: ReadFile<'a>,
    at: Position,
    /// Whether the code that is being visited exists only in tests.
    in_test: bool,
    source: Source,
    /// Each name of the root that a module uses: the module, the name and the place.
    mentions: Vec<(String, String, String)>,
    /// For each name that the root imports, the first segment of its path.
    root_imports: BTreeMap<String, String>,
    /// The first segment and the place of each glob that the root imports.
    globs_in_root: Vec<(String, String)>,
    error: Option<anyhow::Error>,
}

#[derive(Clone, Default)]
struct Position {
    /// The path of the module from the root.
    module: Vec<String>,
    file: PathBuf,
    /// Where the files of the module's children are.
    directory: PathBuf,
}

/// One leaf of a `use`, with the name that it gets.
struct Leaf {
    path: Vec<String>,
    name: String,
    span: Span,
}

impl Source {
    pub fn read(root: &Path, read: ReadFile) -> Result<Self> {
        let directory = root.parent().context("a crate's root is a file")?.to_owned();
        let mut walk = Walk {
            read,
            at: Position { module: Vec::new(), file: root.to_owned(), directory },
            in_test: false,
            source: Self::default(),
            mentions: Vec::new(),
            root_imports: BTreeMap::new(),
            globs_in_root: Vec::new(),
            error: None,
        };
        walk.read_file()?;
        let Walk { mut source, mentions, root_imports, globs_in_root, error, .. } = walk;
        let parts = source.modules.parts.clone();
        for (from, name, place) in mentions {
            let imported = root_imports.get(&name).and_then(|module| parts.get(module));
            match parts.get(&name).or(imported) {
                Some(to) => source.modules.add_import(&from, to, place),
                None if name == GLOB => source.root_globs.push(place),
                None => {}
            }
        }
        let own = globs_in_root.into_iter().filter(|(first, _)| parts.contains(first));
        source.root_globs.extend(own.map(|(_, place)| place));
        error.map_or(Ok(source), Err)
    }
}

impl Walk<'_> {
    fn read_file(&mut self) -> Result<()> {
        let name = self.at.file.display();
        let text = (self.read)(&self.at.file).with_context(|| format!("cannot read {name}"))?;
        let file = syn::parse_file(&text)
            .map_err(|error| anyhow!("{}: {error}", self.place(error.span())))?;
        self.visit_file(&file);
        Ok(())
    }

    /// Goes into the file of `mod NAME;`, whose name is already in the position.
    fn read_module(&mut self, attributes: &[Attribute]) -> Result<()> {
        let Position { file, directory, .. } = &mut self.at;
        let beside = directory.with_extension("rs");
        if let Some(given) = attributes.iter().find_map(given_path) {
            file.set_file_name(given);
            *directory = file.with_file_name("");
        } else if (self.read)(&beside).is_ok() {
            *file = beside;
        } else {
            *file = directory.join("mod.rs");
        }
        self.read_file()
    }

    fn place(&self, span: Span) -> String {
        format!("{}:{}", self.at.file.display(), span.start().line)
    }

    fn mention(&mut self, path: &[String], span: Span) {
        let Some(from) = self.at.module.first().filter(|_| !self.in_test) else { return };
        let mut depth = self.at.module.len();
        for segment in path {
            match segment.as_str() {
                "crate" => depth = 0,
                "super" => depth = depth.saturating_sub(1),
                "self" => {}
                _ if depth > 0 => return,
                name => return self.mentions.push((from.clone(), name.into(), self.place(span))),
            }
        }
    }

    fn import(&mut self, tree: &UseTree) {
        for Leaf { path, name, span } in leaves(tree, &[]) {
            self.mention(&path, span);
            let first = path.iter().find(|segment| !["crate", "self"].contains(&segment.as_str()));
            match first.filter(|_| self.at.module.is_empty() && !self.in_test).cloned() {
                Some(first) if name == GLOB => self.globs_in_root.push((first, self.place(span))),
                Some(first) => _ = self.root_imports.insert(name, first),
                None => {}
            }
        }
    }

    /// Finds the paths among tokens that have no syntax yet: a macro's body, or the arguments of an
    /// attribute. Only in an attribute does a string hold a path, as serde's `with` does.
    fn scan(&mut self, tokens: TokenStream, in_attribute: bool) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        while let [first, ..] = rest {
            let length = path_length(rest);
            match first {
                TokenTree::Ident(_) if length > 1 => {
                    let path = TokenStream::from_iter(rest[..length].iter().cloned());
                    for leaf in syn::parse2(path).iter().flat_map(|tree| leaves(tree, &[])) {
                        self.mention(&leaf.path, leaf.span);
                    }
                }
                TokenTree::Group(group) => self.scan(group.stream(), in_attribute),
                TokenTree::Literal(literal) if in_attribute => {
                    if let Lit::Str(text) = Lit::new(literal.clone()) {
                        text.parse().into_iter().for_each(|tokens| self.scan(tokens, false));
                    }
                }
                _ => {}
            }
            rest = &rest[length..];
        }
    }
}

/// syn visits a node's attributes before the rest of it, so a `#[cfg(test)]` that is found there
/// holds until the node has been visited.
macro_rules! bound_attributes {
    ($($visit:ident: $node:ident),*) => {$(
        fn $visit(&mut self, node: &syn::$node) {
            let outside = self.in_test;
            visit::$visit(self, node);
            self.in_test = outside;
        }
    )*};
}

impl Visit<'_> for Walk<'_> {
    bound_attributes!(
        visit_item: Item, visit_impl_item: ImplItem, visit_trait_item: TraitItem,
        visit_field: Field, visit_variant: Variant, visit_fn_arg: FnArg, visit_stmt: Stmt,
        visit_expr: Expr, visit_arm: Arm, visit_field_value: FieldValue, visit_field_pat: FieldPat
    );

    fn visit_attribute(&mut self, attribute: &Attribute) {
        let path = attribute.path();
        let is_for_tests = |condition: Meta| needs_test(&condition);
        self.in_test |= path.segments.last().is_some_and(|last| last.ident == "test")
            || (path.is_ident("cfg") && attribute.parse_args().is_ok_and(is_for_tests));
        if let Meta::List(list) = &attribute.meta {
            self.scan(list.tokens.clone(), true);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        module.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        let (name, mut inside) = (module.ident.to_string(), self.at.clone());
        inside.directory.push(&name);
        inside.module.push(name.clone());
        let outside = mem::replace(&mut self.at, inside);
        match &module.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None => {
                if let Err(error) = self.read_module(&module.attrs) {
                    self.error.get_or_insert(error);
                }
            }
        }
        self.at = outside;
        if self.at.module.is_empty() && !self.in_test {
            self.source.modules.parts.insert(name);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        self.import(&item.tree);
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let (None, syn::Type::Path(own)) = (&item.trait_, &*item.self_ty)
            && own.path.segments.last().is_some_and(|last| last.ident == "State")
        {
            self.source.impl_state.insert(self.at.file.clone());
        }
        visit::visit_item_impl(self, item);
    }

    /// An exported macro gets a name in the root, as if the root had imported it.
    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        if let (Some(name), Some(module)) = (&item.ident, self.at.module.first())
            && item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export"))
        {
            self.root_imports.insert(name.to_string(), module.clone());
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone(), false);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let Some(first) = path.segments.first() {
            let segments = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
            self.mention(&segments, first.ident.span());
        }
        visit::visit_path(self, path);
    }
}

fn leaves(tree: &UseTree, before: &[String]) -> Vec<Leaf> {
    let with = |segment: &dyn ToString| [before, &[segment.to_string()]].concat();
    let leaf = |last: &dyn ToString, name: &dyn ToString, span| {
        vec![Leaf { path: with(last), name: name.to_string(), span }]
    };
    match tree {
        UseTree::Path(path) => leaves(&path.tree, &with(&path.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|it| leaves(it, before)).collect(),
        UseTree::Name(it) => leaf(&it.ident, &it.ident, it.ident.span()),
        UseTree::Rename(it) => leaf(&it.ident, &it.rename, it.ident.span()),
        UseTree::Glob(it) => leaf(&GLOB, &GLOB, it.star_token.span),
    }
}

/// How many of the tokens make a path as a `use` could have it, or else 1.
fn path_length(tokens: &[TokenTree]) -> usize {
    let is =
        |token: &TokenTree, sign| matches!(token, TokenTree::Punct(it) if it.as_char() == sign);
    match tokens {
        [TokenTree::Ident(_), one, two, rest @ ..] if is(one, ':') && is(two, ':') => match rest {
            [TokenTree::Ident(_), ..] => 3 + path_length(rest),
            [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => 4,
            [star, ..] if is(star, '*') => 4,
            _ => 1,
        },
        _ => 1,
    }
}

/// Whether a condition of `cfg` holds only in tests. `any(test, feature = "...")` does not.
fn needs_test(condition: &Meta) -> bool {
    match condition {
        Meta::List(list) if list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|conditions| conditions.iter().any(needs_test)),
        other => other.path().is_ident("test"),
    }
}

/// The value of `#[path = "..."]`.
fn given_path(attribute: &Attribute) -> Option<String> {
    let pair = attribute.meta.require_name_value().ok().filter(|it| it.path.is_ident("path"))?;
    match &pair.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    }
}
