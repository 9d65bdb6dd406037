variable "environment" {
  description = "Set this on the workspace's Variables page, then run again."
  type        = string
  default     = "dev"
}

locals {
  # The data lies beside this folder, not in it.
  documents = { for name in fileset("../data", "*.yaml") : trimsuffix(name, ".yaml") => yamldecode(file("../data/${name}")) }
  hosts = merge([
    for role, document in local.documents : { for host in try(document.hosts, []) : host => { role = role, size = document.size } }
  ]...)
}

# terraform_data is built into the engine, and exists only in the state.
resource "terraform_data" "server" {
  for_each = local.hosts
  input    = merge(each.value, { name = "${each.key}.${var.environment}.${local.documents.site.domain}" })
}

output "servers" {
  value = sort([for server in terraform_data.server : server.output.name])
}
