module "shop" {
  source   = "../../modules/service"
  name     = "shop-staging"
  replicas = 1
}

output "url" {
  value = module.shop.url
}
