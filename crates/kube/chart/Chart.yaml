apiVersion: v2
name: furrow
description: A self-hosted run server for OpenTofu and Terraform
version: 0.1.0
appVersion: 0.1.0
