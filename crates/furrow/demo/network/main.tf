locals {
  zones = ["a", "b", "c"]
}

resource "terraform_data" "network" {
  input = { cidr = "10.0.0.0/16" }
}

resource "terraform_data" "subnet" {
  for_each = toset(local.zones)
  input = {
    network = terraform_data.network.id
    cidr    = cidrsubnet(terraform_data.network.output.cidr, 8, index(local.zones, each.key))
  }
}

output "subnets" {
  value = { for zone, subnet in terraform_data.subnet : zone => subnet.output.cidr }
}

output "domain" {
  value = "internal.example"
}
