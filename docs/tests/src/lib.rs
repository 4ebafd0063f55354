//! The manual's examples, as doctests. The recipes need servers, so `tests/recipes` runs those.

#[cfg(doctest)]
mod pages {

    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[doc = include_str!("../../middleware.md")]
    mod middleware {}
    #[doc = include_str!("../../scopes.md")]
    mod scopes {}
    #[doc = include_str!("../../adaptive.md")]
    mod adaptive {}
    #[doc = include_str!("../../cluster.md")]
    mod cluster {}
    #[doc = include_str!("../../command.md")]
    mod command {}
    #[doc = include_str!("../../settings.md")]
    mod settings {}
    #[doc = include_str!("../../rates.md")]
    mod rates {}
}
