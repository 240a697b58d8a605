name: lastout
description: Previews, tears down or checks an EKS cluster that runs Karpenter
branding:
  icon: power
  color: gray-dark

inputs:
  command:
    description: plan, apply, validate, verify, scan or thaw. Here, apply asks for no confirmation
    default: plan
  plan:
    description: A shipped plan's name, or the path of a plan file
    default: full
  cluster:
    description: The cluster's name or ARN
  region:
    description: The region. For scan, also several with commas between them, or all
  account:
    description: Refuse to run with credentials for any other account
  version:
    description: The release to download, such as 0.1.0. By default, the one that this action came with
  binary:
    description: The path of a lastout to run. Nothing is downloaded then

outputs:
  clean:
    description: true if nothing is left, otherwise false
    value: ${{ steps.lastout.outputs.clean }}
  terminated:
    description: How many instances were terminated
    value: ${{ steps.lastout.outputs.terminated }}
  remaining:
    description: How many items are left; for plan, how many would go or change
    value: ${{ steps.lastout.outputs.remaining }}
  report:
    description: The path of the JSON report
    value: ${{ steps.lastout.outputs.report }}

runs:
  using: composite
  steps:
    - id: lastout
      shell: bash
      # The runner signals only the step's first process, so each one here replaces itself.
      run: exec bash "$GITHUB_ACTION_PATH/action.sh"
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PLAN: ${{ inputs.plan }}
        INPUT_CLUSTER: ${{ inputs.cluster }}
        INPUT_REGION: ${{ inputs.region }}
        INPUT_ACCOUNT: ${{ inputs.account }}
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_BINARY: ${{ inputs.binary }}
        ACTION_REPOSITORY: ${{ github.action_repository || github.repository }}
