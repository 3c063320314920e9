<!-- A Franka Panda at a table, placed as in LIBERO's tabletop scenes. Group 1 is drawn, group 2 only with full
     meshes, and neither collides. -->
<mujoco model="tabletop">
  <compiler angle="radian" meshdir="panda"/>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10">
    <flag multiccd="enable"/>
  </option>

  <default>
    <default class="drawn">
      <geom type="mesh" group="1" contype="0" conaffinity="0" density="0" rgba=".9 .9 .9 1"/>
    </default>
    <!-- The robot collides with the scene, not with itself. -->
    <default class="solid">
      <geom type="mesh" group="3" contype="0" conaffinity="1" density="0"/>
    </default>
    <!-- damping / kp = 0.163 s, the lag of LIBERO's controller: 2 / sqrt(150). -->
    <default class="shoulder">
      <joint range="-2.8973 2.8973" damping="65.3" armature="0.1"/>
      <position kp="400"/>
    </default>
    <default class="wrist">
      <joint range="-2.8973 2.8973" damping="16.3" armature="0.1"/>
      <position kp="100"/>
    </default>
    <default class="finger">
      <joint type="slide" axis="0 1 0" range="0 0.04" damping="100" armature="1"/>
      <position kp="1000" forcerange="-20 20"/>
    </default>
    <default class="pad">
      <geom type="box" size=".008 .004 .008" pos="0 .0035 .041" group="3" contype="0" conaffinity="1" density="0"
            friction="2 .05 .0001" solref=".01 1" condim="4"/>
    </default>
  </default>

  <asset>
    <mesh file="link0.stl"/>
    <mesh file="link2.stl"/>
    <mesh file="link3.stl"/>
    <mesh file="link4.stl"/>
    <mesh file="link5.stl"/>
    <mesh file="link6.stl"/>
    <mesh file="link7.stl"/>
    <mesh file="hand.stl"/>
    <mesh file="finger.stl"/>
    <mesh name="column" scale=".055 .055 .1"
          vertex="1 0 1  .7 .7 1  0 1 1  -.7 .7 1  -1 0 1  -.7 -.7 1  0 -1 1  .7 -.7 1
                  1 0 -1  .7 .7 -1  0 1 -1  -.7 .7 -1  -1 0 -1  -.7 -.7 -1  0 -1 -1  .7 -.7 -1"/>
    <mesh name="table" scale=".7 .6 .025"
          vertex="1 1 1  1 -1 1  -1 1 1  -1 -1 1  1 1 -1  1 -1 -1  -1 1 -1  -1 -1 -1"/>
    <mesh name="floor" scale="3 3 .025"
          vertex="1 1 1  1 -1 1  -1 1 1  -1 -1 1  1 1 -1  1 -1 -1  -1 1 -1  -1 -1 -1"/>
    <mesh name="wall" scale=".025 3 1.5"
          vertex="1 1 1  1 -1 1  -1 1 1  -1 -1 1  1 1 -1  1 -1 -1  -1 1 -1  -1 -1 -1"/>
  </asset>

  <worldbody>
    <camera name="image" pos="0.65861 0 1.61035" quat="0.63802 0.30485 0.30485 0.63802" fovy="45"/>
    <camera name="viewer" pos=".5 0 1.42" xyaxes="0 1 0 -.6 0 .8" fovy="45"/> <!-- For people, never policies. -->
    <geom name="table" type="box" size=".7 .6 .025" pos="-.2 0 .875" group="3"/>
    <geom class="drawn" mesh="table" pos="-.2 0 .875" rgba=".6 .52 .44 1"/>
    <geom class="drawn" mesh="floor" group="2" pos="0 0 -.025" rgba=".55 .56 .58 1"/>
    <geom class="drawn" mesh="wall" group="2" pos="-1.3 0 1.5" rgba=".85 .85 .8 1"/>

    <body name="link0" pos="-0.66 0 0.912">
      <geom class="drawn" mesh="link0"/>
      <body name="link1" pos="0 0 .333" gravcomp="1">
        <inertial pos="0 0 -.07" mass="3" diaginertia=".03 .03 .03"/>
        <joint name="joint1" class="shoulder"/>
        <geom class="drawn" mesh="column" pos="0 0 -.1"/>
        <body name="link2" quat="1 -1 0 0" gravcomp="1">
          <inertial pos="0 -.1 0" mass="3" diaginertia=".03 .03 .03"/>
          <joint name="joint2" class="shoulder" range="-1.7628 1.7628"/>
          <geom class="drawn" mesh="link2"/>
          <body name="link3" pos="0 -.316 0" quat="1 1 0 0" gravcomp="1">
            <inertial pos=".04 0 -.05" mass="2" diaginertia=".02 .02 .02"/>
            <joint name="joint3" class="shoulder"/>
            <geom class="drawn" mesh="link3"/>
            <body name="link4" pos=".0825 0 0" quat="1 1 0 0" gravcomp="1">
              <inertial pos="-.04 .05 0" mass="2" diaginertia=".02 .02 .02"/>
              <joint name="joint4" class="shoulder" range="-3.0718 -0.0698"/>
              <geom class="drawn" mesh="link4"/>
              <body name="link5" pos="-.0825 .384 0" quat="1 -1 0 0" gravcomp="1">
                <inertial pos="0 0 -.15" mass="2" diaginertia=".02 .02 .02"/>
                <joint name="joint5" class="wrist"/>
                <geom class="drawn" mesh="link5"/>
                <geom class="solid" mesh="link5"/>
                <body name="link6" quat="1 1 0 0" gravcomp="1">
                  <inertial pos=".06 0 0" mass="1.5" diaginertia=".01 .01 .01"/>
                  <joint name="joint6" class="wrist" range="-0.0175 3.7525"/>
                  <geom class="drawn" mesh="link6"/>
                  <geom class="solid" mesh="link6"/>
                  <body name="link7" pos=".088 0 0" quat="1 1 0 0" gravcomp="1">
                    <inertial pos="0 0 .08" mass=".5" diaginertia=".005 .005 .005"/>
                    <joint name="joint7" class="wrist"/>
                    <geom class="drawn" mesh="link7"/>
                    <geom class="solid" mesh="link7"/>
                    <body name="hand" pos="0 0 .1065" euler="0 0 -0.7853982" gravcomp="1">
                      <inertial pos="0 0 .03" mass=".7" diaginertia=".003 .003 .003"/>
                      <camera name="image2" pos=".05 0 0" quat="0 1 1 0" fovy="75"/>
                      <site name="grip" pos="0 0 .097" group="4"/>
                      <geom class="drawn" mesh="hand"/>
                      <geom class="solid" mesh="hand"/>
                      <body name="left finger" pos="0 0 .0524" gravcomp="1">
                        <inertial pos="0 0 .03" mass=".1" diaginertia=".001 .001 .001"/>
                        <joint name="left finger" class="finger"/>
                        <geom class="drawn" mesh="finger" rgba=".3 .3 .3 1"/>
                        <geom class="solid" mesh="finger" pos="0 .002 0"/>
                        <geom class="pad"/>
                      </body>
                      <body name="right finger" pos="0 0 .0524" quat="0 0 0 1" gravcomp="1">
                        <inertial pos="0 0 .03" mass=".1" diaginertia=".001 .001 .001"/>
                        <joint name="right finger" class="finger"/>
                        <geom class="drawn" mesh="finger" rgba=".3 .3 .3 1"/>
                        <geom class="solid" mesh="finger" pos="0 .002 0"/>
                        <geom class="pad"/>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="joint1" class="shoulder"/>
    <position joint="joint2" class="shoulder"/>
    <position joint="joint3" class="shoulder"/>
    <position joint="joint4" class="shoulder"/>
    <position joint="joint5" class="wrist"/>
    <position joint="joint6" class="wrist"/>
    <position joint="joint7" class="wrist"/>
    <position joint="left finger" class="finger"/>
    <position joint="right finger" class="finger"/>
  </actuator>
</mujoco>
