# Shows in the job's summary what closing the pull request would delete.
name: Preview the teardown

on:
  pull_request:

permissions:
  id-token: write
  contents: read

jobs:
  preview:
    runs-on: ubuntu-latest
    steps:
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.LASTOUT_READ_ROLE }}
          aws-region: eu-west-1
      # Replace OWNER with the account that holds your copy of lastout.
      - uses: OWNER/lastout@v0.1.0
        with:
          command: plan
          plan: ephemeral
          cluster: pr-${{ github.event.number }}
          # Not every pull request has had a cluster.
          ignore-not-found: true
