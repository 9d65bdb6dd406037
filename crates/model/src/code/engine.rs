//! The programs that plan and apply.

crate::text_enum! {
    #[derive(Default)]
    pub enum Engine {
        #[default]
        Tofu = "tofu",
        Terraform = "terraform",
    }
}

impl Engine {
    pub fn title(self) -> &'static str {
        match self {
            Self::Tofu => "OpenTofu",
            Self::Terraform => "Terraform",
        }
    }
}
