# Deletes a pull request's cluster, data included, when the pull request is closed.
name: Tear down

on:
  pull_request:
    types: [closed]

permissions:
  id-token: write
  contents: read

jobs:
  teardown:
    timeout-minutes: 60
    runs-on: ubuntu-latest
    steps:
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.LASTOUT_ROLE }}
          aws-region: eu-west-1
          # These credentials cannot be renewed, so they must outlast the job.
          role-duration-seconds: 3600
      # Replace OWNER with the account that holds your copy of lastout.
      - id: lastout
        uses: OWNER/lastout@v0.1.0
        with:
          command: apply
          plan: ephemeral
          cluster: pr-${{ github.event.number }}
          # Not every pull request has had a cluster.
          ignore-not-found: true
          account: ${{ vars.AWS_ACCOUNT }}
      - if: always() && steps.lastout.outputs.report != ''
        uses: actions/upload-artifact@v4
        with:
          name: lastout-report
          path: ${{ steps.lastout.outputs.report }}
