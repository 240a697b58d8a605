# An EKS cluster with Karpenter that `terraform destroy` takes down cleanly. The last block is all
# that lastout adds.

terraform {
  required_version = ">= 1.5.7"

  required_providers {
    aws  = { source = "hashicorp/aws", version = "~> 6.0" }
    helm = { source = "hashicorp/helm", version = "~> 3.0" }
  }
}

variable "name" {
  type    = string
  default = "dev"
}

variable "region" {
  type    = string
  default = "eu-west-1"
}

provider "aws" {
  region = var.region
}

provider "helm" {
  kubernetes = {
    host                   = module.eks.cluster_endpoint
    cluster_ca_certificate = base64decode(module.eks.cluster_certificate_authority_data)

    exec = {
      api_version = "client.authentication.k8s.io/v1beta1"
      command     = "aws"
      args        = ["eks", "get-token", "--cluster-name", var.name, "--region", var.region]
    }
  }
}

module "vpc" {
  source  = "terraform-aws-modules/vpc/aws"
  version = "~> 6.0"

  name                = var.name
  cidr                = "10.0.0.0/16"
  azs                 = ["${var.region}a", "${var.region}b"]
  private_subnets     = ["10.0.0.0/19", "10.0.32.0/19"]
  public_subnets      = ["10.0.64.0/24", "10.0.65.0/24"]
  enable_nat_gateway  = true
  single_nat_gateway  = true
  private_subnet_tags = { "karpenter.sh/discovery" = var.name }
}

module "eks" {
  source  = "terraform-aws-modules/eks/aws"
  version = "~> 21.0"

  name               = var.name
  kubernetes_version = "1.34"
  vpc_id             = module.vpc.vpc_id
  subnet_ids         = module.vpc.private_subnets

  # lastout reaches the API from wherever Terraform runs, as whoever runs it.
  endpoint_public_access                   = true
  enable_cluster_creator_admin_permissions = true

  addons = {
    coredns                = {}
    kube-proxy             = {}
    eks-pod-identity-agent = { before_compute = true }
    vpc-cni                = { before_compute = true }
  }

  eks_managed_node_groups = {
    system = { instance_types = ["m6i.large"], min_size = 2, max_size = 2, desired_size = 2 }
  }

  node_security_group_tags = { "karpenter.sh/discovery" = var.name }
}

module "karpenter" {
  source  = "terraform-aws-modules/eks/aws//modules/karpenter"
  version = "~> 21.0"

  cluster_name = module.eks.cluster_name
}

resource "helm_release" "karpenter" {
  name       = "karpenter"
  namespace  = "kube-system"
  repository = "oci://public.ecr.aws/karpenter"
  chart      = "karpenter"
  version    = "1.14.1"

  values = [yamlencode({
    settings = { clusterName = module.eks.cluster_name, interruptionQueue = module.karpenter.queue_name }
  })]
}

module "lastout" {
  source      = "../../terraform"
  cluster_arn = module.eks.cluster_arn

  # Terraform destroys in reverse, so all of these still work while lastout runs: the access entry,
  # the controllers with their IAM and their nodes, and the way out through the NAT gateway.
  depends_on = [module.vpc, module.eks, module.karpenter, helm_release.karpenter]
}
