terraform {
  required_version = ">= 1.4"
}

locals {
  settings = {
    LASTOUT_BINARY   = var.binary
    LASTOUT_PLAN     = var.plan
    LASTOUT_CLUSTER  = var.cluster_arn
    LASTOUT_PROFILE  = var.profile
    LASTOUT_ROLE_ARN = var.role_arn
  }
}

# A changed `input` updates this in place. Anything that replaced it, such as `triggers_replace`,
# would tear the cluster down during an apply.
resource "terraform_data" "teardown" {
  input = merge(var.environment, { for name, value in local.settings : name => value if value != null })

  provisioner "local-exec" {
    when = destroy
    # With `exec`, Terraform's interrupt ends lastout, and not only a shell around it.
    command     = "exec \"$LASTOUT_BINARY\" apply --yes -- \"$LASTOUT_PLAN\""
    environment = self.input
  }
}
