module "shop" {
  source   = "../../modules/service"
  name     = "shop-production"
  replicas = 3
}

output "url" {
  value = module.shop.url
}
