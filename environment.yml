# From the root of a clone: conda env create -f environment.yml
name: lowpcl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10
  - numpy>=1.26
  - pyopencl>=2025.1
  - pocl
  - oclgrind
  - matplotlib-base>=3.8
  - ipywidgets>=8.1
  - tqdm>=4.66
  - jupyterlab>=4
  - papermill>=2.6
  - scikit-learn>=1.4
  - pip
  - pip:
      - .[notebooks]
