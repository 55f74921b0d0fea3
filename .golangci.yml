version: "2"

run:
  build-tags:
    - integration
    - nfs

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # The rules for imports. Each holds for all files but tests, less those marked with "!".
    depguard:
      rules:
        # Each heavy dependency has one home.
        pebble:
          list-mode: lax
          files: [$all, "!$test", "!**/iterstate/journal/**"]
          deny:
            - {pkg: github.com/cockroachdb/pebble, desc: "only the journal links pebble"}
        parquet:
          list-mode: lax
          files: [$all, "!$test", "!**/dataset/parquet/**"]
          deny:
            - {pkg: github.com/parquet-go, desc: "only dataset/parquet links it"}
        arrow:
          list-mode: lax
          files: [$all, "!$test", "!**/dataset/arrow/**"]
          deny:
            - {pkg: github.com/apache/arrow-go, desc: "only dataset/arrow links it"}
        aws:
          list-mode: lax
          files: [$all, "!$test", "!**/storage/s3/**", "!**/internal/testutil/s3test/**"]
          deny:
            - {pkg: github.com/aws, desc: "only storage/s3 links it"}
        google:
          list-mode: lax
          files: [$all, "!$test", "!**/storage/gcs/**"]
          deny:
            - {pkg: cloud.google.com, desc: "only storage/gcs links it"}
            - {pkg: google.golang.org/api, desc: "only storage/gcs links it"}
        azure:
          list-mode: lax
          files: [$all, "!$test", "!**/storage/azure/**", "!**/internal/testutil/emulator/**"]
          deny:
            - {pkg: github.com/Azure, desc: "only storage/azure links it"}
        purego:
          list-mode: lax
          files: [$all, "!$test", "!**/internal/cuda/**"]
          deny:
            - {pkg: github.com/ebitengine/purego, desc: "it needs the C library at run time"}
        cobra:
          list-mode: lax
          files: [$all, "!$test", "!**/cmd/cairn/**"]
          deny:
            - {pkg: github.com/spf13/cobra, desc: "flags belong to the command"}
        dashboards:
          list-mode: lax
          files: [$all, "!$test", "!**/cmd/cairn/**", "!**/internal/cli/**"]
          deny:
            - {pkg: github.com/prometheus, desc: "only the command links it"}
            - {pkg: github.com/charmbracelet, desc: "only the command links it"}
        # A trainer links those homes only if it imports them itself.
        leaves:
          list-mode: lax
          files: [$all, "!$test", "!**/cmd/**", "!**/internal/cli/**", "!**/internal/cuda/selfcheck/**", "!**/examples/**", "!**/internal/testutil/**"]
          deny:
            - {pkg: github.com/cairn/cairn/dataset/parquet$, desc: "only programs import it"}
            - {pkg: github.com/cairn/cairn/dataset/arrow$, desc: "only programs import it"}
            - {pkg: github.com/cairn/cairn/storage/s3$, desc: "only programs import it"}
            - {pkg: github.com/cairn/cairn/storage/hf$, desc: "only programs import it"}
            - {pkg: github.com/cairn/cairn/storage/httpfs$, desc: "only programs import it"}
            - {pkg: github.com/cairn/cairn/storage/gcs$, desc: "only programs import it"}
            - {pkg: github.com/cairn/cairn/storage/azure$, desc: "only programs import it"}
            - {pkg: github.com/cairn/cairn/internal/cli, desc: "only programs import it"}
        cuda:
          list-mode: lax
          files: [$all, "!$test", "!**/device/cuda/**", "!**/internal/cuda/**", "!**/cmd/cairn-gpu-check/**", "!**/examples/**"]
          deny:
            - {pkg: github.com/cairn/cairn/device/cuda, desc: "neither the library nor the cairn command links CUDA"}
            - {pkg: github.com/cairn/cairn/internal/cuda, desc: "neither the library nor the cairn command links CUDA"}
        # The loader, the data sets and the checkpoint store work without a run, and without pebble.
        below-the-run:
          list-mode: lax
          files: ["**/batching/**", "**/checkpoint/**", "**/dataset/**", "**/device/**", "**/gc/**", "**/iterstate/*.go", "**/loader/**", "**/metrics/**", "**/storage/**", "**/internal/{datafile,durable,format,guard,nfs,ranks,stablehash}/**", "!$test"]
          deny:
            - {pkg: github.com/cairn/cairn$, desc: "a lower package reaches a higher one through an interface"}
            - {pkg: github.com/cairn/cairn/internal/engine, desc: "a lower package reaches a higher one through an interface"}
            - {pkg: github.com/cairn/cairn/iterstate/journal$, desc: "a lower package reaches a higher one through an interface"}
        below-the-loader:
          list-mode: lax
          files: ["**/checkpoint/**", "**/internal/format/**", "!$test"]
          deny:
            - {pkg: github.com/cairn/cairn/loader, desc: "what is stored does not depend on how data is loaded"}
        engine:
          list-mode: lax
          files: ["**/internal/engine/**", "!$test"]
          deny:
            - {pkg: github.com/cairn/cairn/internal/format/catalog, desc: "the engine reaches checkpoints through checkpoint.Store"}
        test-helpers:
          list-mode: lax
          files: [$all, "!$test", "!**/internal/testutil/**", "!**/internal/cuda/fakedriver/**"]
          deny:
            - {pkg: github.com/cairn/cairn/internal/testutil$, desc: "it is for tests"}
            - {pkg: github.com/cairn/cairn/internal/testutil/hubtest, desc: "it is for tests"}
            - {pkg: github.com/cairn/cairn/internal/testutil/emulator, desc: "it is for tests"}
            - {pkg: github.com/cairn/cairn/internal/testutil/proxy, desc: "it is for tests"}
            - {pkg: github.com/cairn/cairn/internal/testutil/s3test, desc: "it is for tests"}
            - {pkg: github.com/cairn/cairn/internal/testutil/simdisk, desc: "it is for tests"}
            - {pkg: github.com/cairn/cairn/internal/testutil/simnfs, desc: "it is for tests"}
  exclusions:
    presets:
      - std-error-handling # Close of a reader, printing, and removing temporary files
    rules:
      # Examples are written as a main function would be.
      - path: example_test\.go
        text: exitAfterDefer

formatters:
  enable:
    - gofumpt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/cairn/cairn

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
