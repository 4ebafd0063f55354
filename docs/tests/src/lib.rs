//! The manual's whole programs, as doctests. `tests/recipes` runs the recipes, which call the
//! reader's own functions.

#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[doc = include_str!("../../scopes.md")]
    mod scopes {}
    #[doc = include_str!("../../adaptive.md")]
    mod adaptive {}
    #[doc = include_str!("../../operations.md")]
    mod operations {}
    #[doc = include_str!("../../vendor.md")]
    mod vendor {}
}
