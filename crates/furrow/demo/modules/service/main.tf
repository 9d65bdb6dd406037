variable "name" {
  type = string
}

variable "replicas" {
  type = number
}

locals {
  image    = "shop:1.4.2"
  database = "postgres-16"
}

resource "terraform_data" "database" {
  triggers_replace = { engine = local.database }
  input            = { name = "${var.name}-db" }
}

resource "terraform_data" "server" {
  count = var.replicas
  input = { name = "${var.name}-${count.index}", image = local.image, database = terraform_data.database.input.name }
}

output "url" {
  value = "https://${var.name}.lab.example"
}
