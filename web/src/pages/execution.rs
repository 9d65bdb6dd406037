//! The values of the list that chooses where runs happen, for a workspace, a project or an organization.

use furrow_platform::{Error, Result};
use furrow_tenancy::organizations::defaults::Execution;

pub fn option_for(execution: &Execution) -> String {
    match execution {
        Execution::Server => String::new(),
        Execution::Pool(pool) => pool.to_string(),
        Execution::Inherited | Execution::Local => execution.mode().to_owned(),
    }
}

/// A form that had no such list changes nothing.
pub fn chosen(option: Option<&str>) -> Result<Option<Execution>> {
    let parse = |option| match option {
        "" => Ok(Execution::Server),
        "inherited" => Ok(Execution::Inherited),
        "local" => Ok(Execution::Local),
        pool => pool.parse().map(Execution::Pool).map_err(|_| Error::invalid("pool", "Choose one from the list.")),
    };
    option.map(parse).transpose()
}

#[cfg(test)]
mod tests {
    use furrow_model::ids::PoolId;

    use super::*;

    #[test]
    fn saving_an_untouched_list_keeps_the_choice() {
        for stored in [Execution::Inherited, Execution::Server, Execution::Local, Execution::Pool(PoolId::generate())] {
            assert_eq!(chosen(Some(&option_for(&stored))).unwrap(), Some(stored));
        }
        assert_eq!(chosen(None).unwrap(), None);
        assert!(chosen(Some("elsewhere")).is_err());
    }
}
