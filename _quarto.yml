project:
  type: website
  output-dir: _docs
  post-render: ../.ci/offline.py  # outside nbs/, where nbdev would rename it

format:
  html:
    theme: default  # with MathML, the site loads nothing from outside
    html-math-method: mathml
    css: styles.css
    toc: true
    grid:
      body-width: 960px
    code-overflow: scroll

website:
  title: hatedebias
  page-navigation: true
  search: true
  navbar:
    background: dark
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      - section: Guides
        contents:
          - guides/first_experiment.ipynb
          - guides/compare_methods.ipynb
          - guides/add_a_method.ipynb
          - guides/own_benchmark.ipynb
          - guides/swear_word_bias.ipynb
          - guides/audit_and_debias.ipynb
          - guides/gpus_and_clusters.ipynb
      - section: Results
        contents:
          - results/reproduction.ipynb
          - results/hatedebias.ipynb
          - results/idxcb.ipynb
          - results/benchmark.ipynb
          - results/recommended.ipynb
          - results/speed.ipynb
      - section: Strategies
        contents:
          - strategies/finetune.ipynb
          - strategies/mtl.ipynb
          - strategies/er.ipynb
          - strategies/clf.ipynb
          - strategies/idbr.ipynb
          - strategies/repina.ipynb
          - strategies/ird.ipynb
          - strategies/tkd.ipynb
          - strategies/tfidf.ipynb
          - strategies/swear_replay.ipynb
          - strategies/recommended.ipynb
      - section: Debiasers
        contents:
          - debiasers/fgm.ipynb
          - debiasers/pgd.ipynb
          - debiasers/atc.ipynb
          - debiasers/cl.ipynb
          - debiasers/threshold.ipynb
          - debiasers/reweight.ipynb
          - debiasers/mindiff.ipynb
          - debiasers/fpr_gap.ipynb
          - debiasers/anchor.ipynb
          - debiasers/cap.ipynb
          - debiasers/spare.ipynb
          - debiasers/counterweight.ipynb
      - section: ID-XCB
        contents:
          - idxcb/vanilla.ipynb
          - idxcb/rates.ipynb
          - idxcb/views.ipynb
          - idxcb/constraint.ipynb
          - idxcb/fc.ipynb
          - idxcb/de.ipynb
      - section: Reference
        contents:
          - reference.ipynb
          - api.ipynb
          - cli.ipynb
          - commands/run.ipynb
          - commands/sweep.ipynb
          - commands/report.ipynb
          - commands/check_data.ipynb
          - commands/idxcb.ipynb
          - commands/audit.ipynb
          - commands/debias.ipynb
          - commands/predict.ipynb
          - commands/export.ipynb
          - commands/common.ipynb
          - ethics.ipynb
          - contributing.ipynb
      - section: How it works
        contents:
          - section: Data
            contents:
              - data/benchmark.ipynb
              - data/sources.ipynb
              - data/release.ipynb
              - data/release.ipynb
              - data/demo.ipynb
              - data/columns.ipynb
              - data/formats.ipynb
              - data/tables.ipynb
              - data/flags.ipynb
              - data/own.ipynb
              - data/catalog.ipynb
              - data/lexicon.ipynb
              - data/probes.ipynb
              - data/conversations.ipynb
              - data/conversations.ipynb
              - data/sessions.ipynb
              - data/folds.ipynb
          - section: Evaluation
            contents:
              - evaluation/gaps.ipynb
              - evaluation/gaps.ipynb
              - evaluation/intervals.ipynb
              - evaluation/resampling.ipynb
              - evaluation/resampling.ipynb
              - evaluation/calibration.ipynb
              - evaluation/ranking.ipynb
              - evaluation/breakdown.ipynb
              - evaluation/hatecheck.ipynb
              - auditing/check_data.ipynb
          - section: Models
            contents:
              - models/devices.ipynb
              - models/pretrained.ipynb
              - models/tokens.ipynb
              - models/fast.ipynb
              - models/tokens.ipynb
              - models/encoder.ipynb
              - models/classifier.ipynb
              - models/labels.ipynb
              - shipping/plain_model.ipynb
              - models/scorer.ipynb
          - section: Training
            contents:
              - training/rows.ipynb
              - training/method.ipynb
              - training/loop.ipynb
              - training/replay.ipynb
              - training/distil.ipynb
              - training/perturb.ipynb
              - training/standalone.ipynb
              - training/words.ipynb
          - section: Experiments
            contents:
              - experiments/settings.ipynb
              - experiments/registry.ipynb
              - store/keys.ipynb
              - experiments/config.ipynb
              - store/folders.ipynb
              - store/runs.ipynb
              - experiments/stages.ipynb
              - experiments/run.ipynb
              - experiments/notebook.ipynb
              - experiments/papermill_hook.ipynb
              - experiments/in_memory.ipynb
              - experiments/loss_terms.ipynb
              - experiments/check.ipynb
              - experiments/grid.ipynb
              - experiments/tree.ipynb
              - experiments/cluster.ipynb
              - experiments/engine.ipynb
              - experiments/estimate.ipynb
              - experiments/sweep.ipynb
              - experiments/variants.ipynb
              - experiments/study.ipynb
              - experiments/idxcb.ipynb
          - section: Reports
            contents:
              - reports/published.ipynb
              - reports/style.ipynb
              - reports/single.ipynb
              - reports/example_runs.ipynb
              - reports/selection.ipynb
              - reports/measures.ipynb
              - reports/tables.ipynb
              - reports/comparison.ipynb
              - reports/formats.ipynb
              - reports/charts.ipynb
              - reports/document.ipynb
              - reports/report.ipynb
              - auditing/page.ipynb
              - auditing/page.ipynb
              - reports/session_charts.ipynb
              - reports/sessions.ipynb
          - section: Workflows
            contents:
              - auditing/inputs.ipynb
              - auditing/measures.ipynb
              - auditing/audit.ipynb
              - repair/state.ipynb
              - repair/counterweight.ipynb
              - repair/training.ipynb
              - repair/judging.ipynb
              - shipping/card.ipynb
              - repair/debias.ipynb
              - shipping/table_files.ipynb
              - shipping/predict.ipynb
              - shipping/export.ipynb
              - auditing/check_data.ipynb
          - section: Support
            contents:
              - support/errors.ipynb
              - support/options.ipynb
              - support/files.ipynb
              - support/text.ipynb
              - support/console.ipynb
