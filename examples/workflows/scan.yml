# Fails when a deleted cluster has left anything but data behind. It deletes nothing.
name: Scan for leftovers

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  id-token: write
  contents: read

jobs:
  scan:
    runs-on: ubuntu-latest
    steps:
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.LASTOUT_READ_ROLE }}
          aws-region: eu-west-1
      # Replace OWNER with the account that holds your copy of lastout.
      - uses: OWNER/lastout@v0.1.0
        with:
          command: scan
          region: all
