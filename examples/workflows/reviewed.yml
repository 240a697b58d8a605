# Previews a teardown, waits for a person to approve it, and removes no more than they saw.
name: Review and tear down

on:
  workflow_dispatch:
    inputs:
      cluster:
        description: The cluster's name
        required: true

permissions:
  id-token: write
  contents: read

concurrency: teardown-${{ inputs.cluster }}

jobs:
  # The preview is in this job's summary.
  review:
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
          set: |
            step.drain.max_grace = "5m"
          cluster: ${{ inputs.cluster }}
          account: ${{ vars.AWS_ACCOUNT }}
          saved: reviewed.json
      - uses: actions/upload-artifact@v4
        with:
          name: reviewed
          path: reviewed.json
          if-no-files-found: error

  # If this job fails, rerun it alone: the same file serves again.
  apply:
    needs: review
    # Give this environment required reviewers. Without them, the job starts at once.
    environment: teardown
    timeout-minutes: 60
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: reviewed
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.LASTOUT_ROLE }}
          aws-region: eu-west-1
          # These credentials cannot be renewed, so they must outlast the job.
          role-duration-seconds: 3600
      - uses: OWNER/lastout@v0.1.0
        with:
          command: apply
          saved: reviewed.json
