terraform {
  required_version = ">= 1.4"
}

locals {
  required_tags = join(",", [for key, value in var.require_tags : "${key}=${value}"])

  # These names are in users' state, which a destroy may hand to hook.sh with no apply in between.
  settings = {
    LASTOUT_BINARY            = var.binary
    LASTOUT_PLAN              = var.node_groups == "delete" ? "terraform-node-groups" : var.plan
    LASTOUT_CLUSTER           = var.cluster_arn
    LASTOUT_PROFILE           = var.profile
    LASTOUT_ROLE_ARN          = var.role_arn
    LASTOUT_EXTERNAL_ID       = var.external_id
    LASTOUT_HOOK_REQUIRE_TAGS = local.required_tags == "" ? null : local.required_tags
    LASTOUT_HOOK_SET          = length(var.set) == 0 ? null : join("\n", var.set)
  }
  environment = merge(var.environment, { for name, value in local.settings : name => value if value != null })
}

# A changed `input` updates this in place. Anything that replaced it, such as `triggers_replace`,
# would tear the cluster down during an apply. A provisioner that failed at creation would taint it,
# and Terraform skips the destroy hook of a tainted resource.
resource "terraform_data" "teardown" {
  input = local.environment

  provisioner "local-exec" {
    when        = destroy
    interpreter = ["/bin/sh", "${path.module}/hook.sh"]
    command     = "teardown"
    environment = self.input
  }

  lifecycle {
    precondition {
      condition     = var.node_groups == "keep" || var.plan == "terraform"
      error_message = "node_groups = \"delete\" selects the plan terraform-node-groups, so it cannot go with `plan`. Leave one out. A plan of your own deletes node groups by a delete-node-groups step."
    }
    precondition {
      condition     = var.external_id == null || var.role_arn != null
      error_message = "external_id is sent when a role is assumed, so it needs role_arn."
    }
  }
}

# Neither resource refers to the other, so this one can fail, be replaced or go with no teardown.
resource "terraform_data" "preflight" {
  count            = var.preflight ? 1 : 0
  triggers_replace = local.environment

  provisioner "local-exec" {
    interpreter = ["/bin/sh", "${path.module}/hook.sh"]
    command     = "preflight"
    environment = local.environment
  }
}
