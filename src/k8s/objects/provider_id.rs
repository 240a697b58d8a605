//! The provider id, by which a Node or a NodeClaim names its EC2 instance.
//!
//! `tests/fuzz` includes this file by its path, so it must import nothing from the crate outside
//! its tests.

/// The id in `aws:///ZONE/INSTANCE`. Fargate's provider ids have another shape.
pub fn instance_id(provider_id: &str) -> Option<&str> {
    let id = provider_id.strip_prefix("aws://")?.rsplit('/').next()?;
    let digits = id.strip_prefix("i-")?;
    (!digits.is_empty() && digits.chars().all(|c| c.is_ascii_alphanumeric())).then_some(id)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn only_an_ec2_provider_id_names_an_instance() {
        assert_eq!(instance_id("aws:///eu-west-1a/i-0abc"), Some("i-0abc"));
        for other in [
            "",
            "i-0abc",
            "aws:///eu-west-1a/",
            "aws:///a/i-",
            "aws:///a/i-*",
            "aws:///a/1/fargate-ip-10-0-0-1",
            "gce://p/z/i-1",
        ] {
            assert_eq!(instance_id(other), None, "{other}");
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn an_id_is_never_a_pattern(text in "(aws://)?[/a-]{0,4}(/i-)?[a-f0-9*?/ ]{0,4}") {
            let id = instance_id(&text).unwrap_or("i-0");
            prop_assert!(id.len() > 2 && id[2..].chars().all(|c| c.is_ascii_alphanumeric()));
        }
    }
}
