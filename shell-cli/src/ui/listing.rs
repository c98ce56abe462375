//! Filtering and paging a list. Both are in the page's address, so they survive a reload.

use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use maud::{Markup, html};
use serde::Deserialize;

pub(super) const ROWS_PER_PAGE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    filter: String,
    /// The chosen one of the page's categories. Empty means all of them.
    show: String,
    /// The page's number, from 1.
    page: usize,
    /// This page's link, to which a page number can be added.
    #[serde(skip)]
    link: String,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = QueryRejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, QueryRejection> {
        let Query(listing) = Query::<Self>::try_from_uri(&parts.uri)?;
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let others = pairs.filter(|pair| !pair.is_empty() && !pair.starts_with("page="));
        let others: String = others.flat_map(|pair| [pair, "&"]).collect();
        Ok(Self { link: format!("#{}?{others}page=", parts.uri.path()), ..listing })
    }
}

impl Listing {
    /// Whether every word of the filter is in the text, in either case.
    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        self.filter.is_empty() || {
            let text = text().to_lowercase();
            self.filter.to_lowercase().split_whitespace().all(|word| text.contains(word))
        }
    }

    pub fn shows(&self, choice: &str) -> bool {
        self.show.is_empty() || self.show == choice
    }

    /// Renders the filter. `choices` are the values that `show` may have, each with its number of
    /// items.
    pub fn form(&self, hint: &str, choices: &[(&str, usize)]) -> Markup {
        let all = choices.iter().map(|(_, count)| count).sum();
        let choice = |value: &str, label: &str, count: usize| {
            html! {
                label {
                    input type="radio" name="show" value=(value) checked[self.show == value];
                    (label) span.count { (count) }
                }
            }
        };
        html! {
            form.filter role="search" data-key="filter" {
                (self.field(hint))
                @if !choices.is_empty() {
                    div.choices {
                        (choice("", "all", all))
                        @for (word, count) in choices { (choice(word, word, *count)) }
                    }
                }
            }
        }
    }

    pub fn field(&self, hint: &str) -> Markup {
        html! {
            input type="search" name="filter" value=(self.filter) placeholder=(hint)
                aria-label=(hint) autocomplete="off" spellcheck="false";
        }
    }

    /// Returns the items of the page that was asked for, or of the last page, and the links to its
    /// neighbours.
    pub fn page<'a, T>(&self, items: &'a [T], size: usize) -> (&'a [T], Markup) {
        let pages = items.len().div_ceil(size).max(1);
        let page = self.page.clamp(1, pages);
        let (first, end) = ((page - 1) * size, items.len().min(page * size));
        let link = |label: &str, to: usize| {
            let href =
                (to != page && (1..=pages).contains(&to)).then(|| format!("{}{to}", self.link));
            html! { a.button href=[href] { (label) } }
        };
        let pager = html! {
            @if pages > 1 {
                nav.pager aria-label="Pages" {
                    span { (first + 1) "–" (end) " of " (items.len()) }
                    (link("First", 1))
                    (link("Previous", page - 1))
                    (link("Next", page + 1))
                    (link("Last", pages))
                }
            }
        };
        (&items[first..end], pager)
    }

    /// Returns what to say in place of an empty list.
    pub fn or<'a>(&self, there_are_none: &'a str) -> &'a str {
        if self.filter.is_empty() && self.show.is_empty() {
            there_are_none
        } else {
            "Nothing matches."
        }
    }
}
