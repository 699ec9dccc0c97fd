# Tunes on every change, compares with the last report of main, and publishes main's report on GitHub Pages.
# Copy it to .github/workflows/, and set the repository's Pages source to "GitHub Actions".
name: tune
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
defaults:
  run:
    shell: bash  # named, it fails when any command of a pipe does

jobs:
  tune:
    # Times compare only on one machine. A fork's code must not run there, and a fork can edit this guard,
    # so also set the repository to require approval for outside contributors' workflows.
    runs-on: [self-hosted, gpu]
    if: github.event.pull_request.head.repo.fork != true
    outputs:
      kept: ${{ steps.keep.outcome }}
    steps:
      - uses: actions/checkout@v4
      - name: Tune
        run: |
          make setup
          .venv/bin/kernelpipe run config/config.yaml
      - uses: actions/cache/restore@v4
        with:
          path: previous
          key: report-${{ github.run_id }}
          restore-keys: report-
      - name: Compare
        run: |
          if [ -d previous ]; then
            .venv/bin/kernelpipe compare previous results --markdown | tee -a "$GITHUB_STEP_SUMMARY"
          fi
      # A regression that reached main becomes the new reference, or it would fail every later run.
      - name: Keep the report
        id: keep
        if: ${{ !cancelled() && hashFiles('results/gate.ok') != '' && github.event_name == 'push' }}
        run: rm -rf previous && cp -r results/report previous
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.keep.outcome == 'success' }}
        with:
          path: previous
          key: report-${{ github.run_id }}
      # This is also the report to download from a pull request, or from a run that failed.
      - uses: actions/upload-pages-artifact@v3
        if: ${{ !cancelled() && hashFiles('results/report/index.html') != '' }}
        with:
          path: results/report

  publish:
    needs: tune
    if: ${{ !cancelled() && needs.tune.outputs.kept == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
